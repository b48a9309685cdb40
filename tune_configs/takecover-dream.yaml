# World Models on ViZDoom's TakeCover, with a controller trained only in the dream. Extra: doom.
algorithm: world-models
env: {id: VizdoomTakeCover-v1, max_steps: 2100}
stop: {iterations: 1478}
learner: ppo
# Monsters and fireballs stay near the horizon. In a whole frame they are too small for V to draw.
frames: {crop: [0.38, 0.6, 0, 1], size: 46, action_repeat: 4}
collect: {episodes: 1500, hold: 6, noise: [0.5, 2]}
world_model:
  latent: 32
  hidden: 256
  sample: false
  # By the plain error, V leaves out a fireball until it is near.
  vae: {batches: 4000, kl_floor: 2.5, sprite_weight: 6}
  memory: {batches: 7000, batch: 32, sequence: 32, learning_rate: 0.002, reward_head: false}
# Below a temperature of 1 the dream is safer than the game.
dream: {temperature: 1.3, reward: alive}
rounds: {count: 5, generations: 200, share: 0.35}
# Episodes vary so much that a few would choose a worse `best`, so only the end is validated.
eval: {every: 1e4, episodes: 20}
