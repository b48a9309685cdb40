# World Models on ViZDoom's TakeCover, with a controller trained in the dream. Extra: doom. Not run to the end.
algorithm: world-models
env: {id: VizdoomTakeCover-v1, max_steps: 2100}
stop: {minutes: 58}
frames: {crop: [0, 0.8333, 0, 1], action_repeat: 4}
collect: {episodes: 2400, hold: 6}
world_model:
  latent: 32
  hidden: 256
  vae: {batches: 7000}
  memory: {batches: 4000, learning_rate: 0.002, done_weight: 1, reward_head: false}
world: dream
dream: {temperature: 1.0, reward: alive}
search: {method: cma, population: 64, sigma: 0.1}
episodes: 16
eval: {every: 20, episodes: 20}
