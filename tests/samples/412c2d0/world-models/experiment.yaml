# The experiment as it runs, written by raywm.
algorithm: "world-models"
env:
  id: "toys_pixels.py:Chase"
  kwargs: {}
  wrappers: []
  max_steps: 10
  terminated: null
  files: []
  lockstep: "auto"
  simulator: "auto"
stop: {iterations: 3, env_steps: null, imagined_steps: null, minutes: null, reward: null, info: null}
seed: 0
workers: 0
eval: {every: null, episodes: 2, metric: null}
checkpoint: {every: 30.0, keep: 2}
resources: {gpus: 0.0, model_servers: null, threads: 1, deadline: 120.0, worker_memory_mb: 4096.0, wait: 600.0, max_cpus: null, max_gpus: null, dashboard: true}
inference: "auto"
watchers: []
policy:
  kind: "linear"
  hidden: [32]
  activation: "tanh"
  squash: "tanh"
  bias: true
  filters: [8, 8]
  images: "auto"
  channels: "auto"
  kwargs: {}
  normalise: false
  initial_bias: null
  init: null
  sample: "auto"
  mask: "auto"
search:
  population: 8
  sigma: 0.1
  weight_decay: 0.0
  method: "cma"
  diagonal: false
episodes: 1
block: null
same_episodes: "auto"
frames:
  source: "auto"
  key: null
  layout: "auto"
  range: "auto"
  channels: null
  stack: null
  inspect: true
  crop: [0.0, 1.0, 0.0, 1.0]
  size: 16
  grey: false
  action_repeat: 1
collect:
  episodes: 12
  hold: 10
  low: [-1.0]
  high: [1.0]
  noise: 0.1
  patience_ends: false
data: null
world_model:
  from: null
  latent: 4
  width: 4
  hidden: 8
  mixtures: 5
  sample: true
  precision: "fp32"
  vae:
    batches: 5
    batch: 8
    learning_rate: 0.001
    kl_floor: 0.5
    start_from_mean: "auto"
    sprite_weight: "auto"
  memory: {batches: 5, batch: 4, sequence: 64, learning_rate: 0.001, done_weight: 10.0, reward_head: true, dropout: 0.0}
features:
- "z"
- "h"
world: "dream"
dream:
  temperature: 1.0
  reward: "head"
  max_reward: null
  max_steps: null
  start: "first"
  endings: "sampled"
  dropout: 0.0
patience: null
rounds: {count: 1, generations: 50, share: 0.5}
