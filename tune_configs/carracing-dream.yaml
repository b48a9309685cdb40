# World Models on CarRacing, with a controller trained only in the dream. Extras: box2d, envpool.
algorithm: world-models
env: {id: CarRacing-v3}
stop: {iterations: 960}
frames: {crop: [0, 0.875, 0, 1], size: 32, action_repeat: 2}
patience: 50
# The first round drives at random and keeps off the brake. In later ones, only noise shows M what other actions do.
collect: {episodes: 320, hold: 8, low: [-0.35, -1, -1], high: [0.35, 0.4, -1], noise: 0.25}
world_model:
  latent: 16
  hidden: 128
  mixtures: 3
  sample: false
  vae: {batches: 2500, learning_rate: 0.002, kl_floor: 2.5}
  memory: {batches: 4000, sequence: 48, learning_rate: 0.002, done_weight: 1}
world: dream
# A dream of two seconds is over before its road has drifted far from any real one.
dream: {start: anywhere, max_steps: 100}
# Each round shows M the mistakes that the controller learned from the one before.
rounds: {count: 10, generations: 60, share: 0.3}
policy: {squash: clip, normalise: true, initial_bias: [0, 0, -1]}
search: {method: openes, population: 64, sigma: 0.03, learning_rate: 0.006, learning_rate_decay: 0.998}
# The state that a short dream starts in decides most of its return, so all members start in the same ones.
episodes: 16
same_episodes: true
# An episode in Gymnasium costs as much as twenty generations, so only the end is validated.
eval: {every: 960, episodes: 4}
