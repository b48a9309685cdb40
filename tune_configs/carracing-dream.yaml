# World Models on CarRacing, with a controller trained only in the dream. Extras: box2d, envpool.
algorithm: world-models
env: {id: CarRacing-v3}
stop: {iterations: 832}
frames: {crop: [0, 0.875, 0, 1], size: 32, action_repeat: 3}
patience: 39
collect:
  episodes: 320
  # The first round drives at random and keeps off the brake, so that the car reaches some bends.
  hold: 6
  low: [-0.35, -0.6, -1]
  high: [0.35, 1, -1]
  # Noise shows M what other actions do. It also touches the brake, so only episodes without it show the top speed.
  noise: [0, 0.3]
world_model:
  sample: false
  vae: {batches: 2500, batch: 64, kl_floor: 2.5}
  memory: {batches: 5000, batch: 32, sequence: 48, learning_rate: 0.002, done_weight: 1}
# In a short dream, more speed would otherwise gain more than a crash costs.
reward_clip: [null, 0.7]
rounds: {count: 10, generations: 50, share: 0.2}
policy: {squash: clip, initial_bias: [0, 0, -1]}
search: {sigma: 0.03, learning_rate: 0.008, learning_rate_decay: 0.998}
episodes: 40
# An episode in Gymnasium costs as much as ten generations, so only the end is validated.
eval: {every: 832, episodes: 4}
