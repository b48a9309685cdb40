# World Models on TakeCover at the paper's size. Not run. Estimate: a GPU, and 30 core-hours or more.
algorithm: world-models
env: {id: VizdoomTakeCover-v1, max_steps: 2100}
stop: {imagined_steps: 1.5e9}
resources: {gpus: 1}
frames: {crop: [0, 0.8333, 0, 1]}
collect: {episodes: 10_000, hold: 10}
world_model:
  latent: 64
  width: 32
  hidden: 512
  vae: {batches: 2e5, batch: 100, learning_rate: 1e-4}
  memory: {batches: 20_000, batch: 100, sequence: 500, reward_head: false}
features: [z, c, h]
world: dream
dream: {temperature: 1.15, reward: alive}
policy: {bias: false}
search: {method: cma, population: 64, sigma: 0.1}
episodes: 16
eval: {every: 25, episodes: 100}
