# The experiment as it runs, written by raywm.
algorithm: "es"
env:
  id: "Pendulum-v1"
  kwargs: {}
  wrappers: []
  max_steps: 20
  terminated: null
  files: []
  lockstep: "auto"
  simulator: "auto"
stop: {iterations: 12, env_steps: null, imagined_steps: null, minutes: null, reward: null, info: null}
seed: 0
workers: 0
eval: {every: null, episodes: 2, metric: null}
checkpoint: {every: 30.0, keep: 2}
resources: {gpus: 0.0, model_servers: null, threads: 1, deadline: 120.0, worker_memory_mb: 4096.0, wait: 600.0, max_cpus: null, max_gpus: null, dashboard: true}
inference: "auto"
watchers: []
policy:
  kind: "mlp"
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
  population: 32
  sigma: 0.1
  weight_decay: 0.0
  method: "auto"
  chooses:
  - "policy"
  - "population"
  - "sigma"
  - "episodes"
episodes: 1
block: null
same_episodes: "auto"
tasks: null
objective: "mean"
tail: 0.25
survival_bonus: "auto"
fitness: null
train_steps: null
train_steps_growth: 0
train_integrator: null
