# The experiment as it runs, written by raywm.
algorithm: "es"
env:
  id: "Hopper-v5"
  kwargs: {}
  wrappers: []
  max_steps: 40
  terminated: null
  files: []
  lockstep: "auto"
  simulator: "auto"
stop: {iterations: 2, env_steps: null, imagined_steps: null, minutes: null, reward: null, info: null}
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
  normalise: true
  initial_bias: null
  init: null
  sample: "auto"
  mask: "auto"
search:
  population: 8
  sigma: 0.1
  weight_decay: 0.0
  learning_rate: 0.03
  learning_rate_decay: 1.0
  learning_rate_floor: 0.001
  sigma_decay: 1.0
  sigma_floor: 0.01
  rank: null
  method: "ars"
  top: null
episodes: 1
block: null
same_episodes: "auto"
tasks:
  mass:
    all: [0.8, 1.2]
  friction:
    all: [0.8, 1.2]
  gear: {}
  gravity: null
  direction: null
  velocity: null
  test: null
  oracle: false
objective: "mean"
tail: 0.25
survival_bonus: "auto"
fitness: null
train_steps: null
train_steps_growth: 0
train_integrator: null
