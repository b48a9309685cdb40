# World Models on CarRacing at the paper's size. Not run. Estimate: a GPU, and 500 core-hours or more.
algorithm: world-models
env: {id: CarRacing-v3}
stop: {env_steps: 1.7e9}
resources: {gpus: 1}
frames: {crop: [0, 0.875, 0, 1]}
collect: {episodes: 10_000, hold: 16, low: [-0.5, -1, -1], high: [0.5, 0.4, -0.9]}
world_model:
  latent: 32
  width: 32
  hidden: 256
  vae: {batches: 1e5, batch: 100, learning_rate: 1e-4}
  memory: {batches: 4000, batch: 100, sequence: 1000}
policy: {initial_bias: [0, 0, -2]}
search: {method: cma, population: 64, sigma: 0.1}
episodes: 16
eval: {every: 25, episodes: 100}
