# A search over a grid of World Models' latent size and controller inputs, on CarRacing. Extra: box2d. It has not been run to its end.
algorithm: world-models
env: {id: CarRacing-v3, simulator: numpy}
stop: {iterations: 380}
frames: {crop: [0, 0.875, 0, 1], size: 32, action_repeat: 2}
patience: 50
collect: {episodes: 320, hold: 8, low: [-0.35, -1, -1], high: [0.35, 0.4, -1]}
world_model:
  latent: {grid: [16, 32]}
  hidden: 32
  sample: false
  vae: {batches: 2500, learning_rate: 0.002, kl_floor: 2.5}
  memory: {batches: 1000, learning_rate: 0.003}
features: {grid: [[z], [z, h]]}
rounds: {count: 2, generations: 30, share: 0.6}
policy: {squash: clip, normalise: true, initial_bias: [0, 0, -1]}
search: {method: openes, population: 32, sigma: 0.05, learning_rate: 0.012, learning_rate_decay: 0.996}
episodes: 3
same_episodes: true
block: 48
eval: {every: 380, episodes: 4}
