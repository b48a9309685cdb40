# A search over a grid of World Models' latent size and controller inputs, on CarRacing. Needs the box2d extra.
algorithm: world-models
env: {id: CarRacing-v3}
stop: {minutes: 60}
frames: {crop: [0, 0.875, 0, 1], action_repeat: 2}
patience: 50
collect: {episodes: 320, hold: 8, low: [-0.35, -1, -1], high: [0.35, 0.4, -1]}
world_model:
  latent: {grid: [16, 32]}
  hidden: 32
  sample: false
  vae: {batches: 2500}
  memory: {batches: 500, learning_rate: 0.003}
features: {grid: [[z], [z, h]]}
policy: {squash: clip, initial_bias: [0, 0, -1]}
search: {method: cma, population: 24, sigma: 0.1}
block: 12
eval: {every: 25, episodes: 6}
