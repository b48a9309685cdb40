# World Models on ViZDoom's TakeCover, with a controller trained only in the dream. Extra: doom.
algorithm: world-models
env: {id: VizdoomTakeCover-v1, max_steps: 2100}
stop: {iterations: 580}
# Monsters and fireballs stay near the horizon. In a whole frame they are too small for V to draw.
frames: {crop: [0.38, 0.6, 0, 1], size: 46, action_repeat: 4}
collect: {episodes: 2000, hold: 6, noise: [0.1, 0.5]}
world_model:
  latent: 32
  hidden: 256
  mixtures: 3
  sample: false
  # By the plain error, V leaves out a fireball until it is near.
  vae: {batches: 5000, learning_rate: 0.0015, kl_floor: 2.5, sprite_weight: 6}
  memory: {batches: 8000, sequence: 32, learning_rate: 0.002, done_weight: 1, reward_head: false}
world: dream
# Below a temperature of 1 the dream is too safe to teach anything, and at 2 it is too wild.
dream: {temperature: 1.35, reward: alive, start: anywhere, max_steps: 280, endings: expected}
# Random play dies before the room fills with monsters, so later rounds collect with the controller.
rounds: {count: 4, generations: 60, share: 0.3}
policy: {normalise: true}
search: {method: openes, population: 96, sigma: 0.03, learning_rate: 0.008, learning_rate_decay: 0.996}
episodes: 16
same_episodes: true
eval: {every: 20, episodes: 40}
