# World Models on ViZDoom's TakeCover, with a controller trained only in the dream. Extra: doom.
algorithm: world-models
env: {id: VizdoomTakeCover-v1, max_steps: 2100}
stop: {iterations: 270}
# Monsters and fireballs stay near the horizon. In a whole frame they are too small for V to draw.
frames: {crop: [0.38, 0.6, 0, 1], size: 48, action_repeat: 4}
collect: {episodes: 3000, hold: 6}
world_model:
  latent: 32
  hidden: 256
  vae: {batches: 4000, learning_rate: 0.0015, kl_floor: 1.25}
  memory: {batches: 6000, sequence: 48, learning_rate: 0.002, done_weight: 1, reward_head: false}
world: dream
dream: {temperature: 1.3, reward: alive}
# Random play dies before the room fills with monsters, so the second round collects with the controller.
rounds: {count: 2, generations: 33, share: 0.25}
policy: {normalise: true}
search: {method: openes, population: 256, sigma: 0.05, learning_rate: 0.015, learning_rate_decay: 0.997}
episodes: 4
eval: {every: 30, episodes: 40}
