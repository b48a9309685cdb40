# World Models on CarRacing, sized for two cores. Extra: box2d.
algorithm: world-models
env: {id: CarRacing-v3, simulator: numpy}
stop: {iterations: 380}
frames: {crop: [0, 0.875, 0, 1], size: 32, action_repeat: 2}
patience: 50
# Random driving that keeps off the brake, so that the car reaches some bends.
collect: {episodes: 320, hold: 8, low: [-0.35, -1, -1], high: [0.35, 0.4, -1]}
world_model:
  latent: 16
  hidden: 32
  sample: false
  # Small frames have little error to save, so at the usual floor most of z goes unused.
  vae: {batches: 2500, learning_rate: 0.002, kl_floor: 2.5}
  memory: {batches: 1000, learning_rate: 0.003}
rounds: {count: 2, generations: 30, share: 0.6}
policy: {squash: clip, normalise: true, initial_bias: [0, 0, -1]}
search: {method: openes, population: 32, sigma: 0.05, learning_rate: 0.012, learning_rate_decay: 0.996}
# Ranked on one track, a crash counts no more than a slow lap, and the car learns to take risks.
episodes: 3
same_episodes: true
block: 48
# An episode in Gymnasium costs as much as three generations, so only the end is validated.
eval: {every: 380, episodes: 4}
