# The experiment as it runs, written by raywm.
algorithm: "ppo"
env:
  id: "Pendulum-v1"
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
eval:
  env: {}
  every: null
  every_steps: null
  episodes: 2
  metric: null
test:
  env: {}
checkpoint: {every: 30.0, keep: 2}
resources: {gpus: 0.0, model_servers: null, threads: 2, deadline: 120.0, worker_memory_mb: 4096.0, wait: 600.0, max_cpus: null, max_gpus: null, dashboard: true}
inference: "auto"
watchers: []
policy:
  kind: "mlp"
  hidden: [4, 4]
  activation: "elu"
  squash: "clip"
  bias: true
  filters: [8, 8]
  images: "auto"
  channels: "auto"
  kwargs: {}
  init: null
  normalise: true
  sample: false
  mask: "auto"
tasks: null
train_integrator: null
critic:
  hidden: [4, 4]
  activation: "elu"
  privileged: "auto"
envs: 2
segment_steps: 8
block: 32
lag: 1
epochs: 4
batch_size: 512
gamma: 0.99
gae_lambda: 0.95
clip: 0.2
entropy: 0.0
std: 0.6
actor_lr: 0.0003
critic_lr: 0.001
target_kl: 0.015
survival_bonus: 0.0
train_steps: null
