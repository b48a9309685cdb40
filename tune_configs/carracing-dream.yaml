# World Models on CarRacing, with a controller trained only in the dream. Extras: box2d, envpool.
algorithm: world-models
env: {id: CarRacing-v3}
stop: {iterations: 2050}
learner: ppo
# The dashboard stays, without its score. Nothing else in a frame shows the speed or a skid.
frames: {crop: [0, 1, 0.125, 1], size: 32, action_repeat: 3}
patience: 45
collect:
  episodes: 320
  # The first round drives at random and keeps off the brake, so that the car reaches some bends.
  hold: 6
  low: [-0.35, -0.6, -1]
  high: [0.35, 1, -1]
  # Noise shows M what other actions do. It also touches the brake, so only episodes without it show the top speed.
  noise: [0, 0.2]
world_model:
  latent: 24
  hidden: 192
  sample: false
  vae: {batches: 3000, batch: 64, kl_floor: 2.5}
  memory: {batches: 6000, batch: 32, sequence: 48, learning_rate: 0.002, done_weight: 1}
# The score gains little from more speed than this, and loses much by a crash.
reward_clip: [null, 1]
rounds: {count: 15, generations: 100, share: 0.2}
dream: {max_steps: 48, temperature: 1}
# With more noise, the controller comes to rely on it to brake.
ppo: {std: 0.15, entropy: 0}
policy: {initial_bias: [0, -0.3, -1]}
# An episode in Gymnasium costs as much as 25 generations, so only the end is validated.
eval: {every: 1e4, episodes: 2}
