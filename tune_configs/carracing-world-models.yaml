# World Models on CarRacing, sized for two cores. Extras: box2d, and envpool for speed. Not run to the end.
algorithm: world-models
env: {id: CarRacing-v3}
stop: {minutes: 58}
frames: {crop: [0, 0.875, 0, 1], action_repeat: 2}
patience: 50
# Random driving that keeps off the brake, so that the car reaches some bends.
collect: {episodes: 320, hold: 8, low: [-0.35, -1, -1], high: [0.35, 0.4, -1]}
world_model:
  latent: 16
  hidden: 32
  sample: false
  vae: {batches: 2500}
  memory: {batches: 500, learning_rate: 0.003}
policy: {squash: clip, initial_bias: [0, 0, -1]}
search: {method: cma, population: 24, sigma: 0.1}
block: 12
eval: {every: 25, episodes: 6}
