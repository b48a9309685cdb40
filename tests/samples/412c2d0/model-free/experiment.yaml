# The experiment as it runs, written by raywm.
algorithm: "mppve"
env:
  id: "Pendulum-v1"
  kwargs: {}
  wrappers: []
  max_steps: 20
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
  hidden: [16, 16]
  activation: "relu"
critic:
  kind: "mlp"
  hidden: [16, 16]
  activation: "relu"
  kwargs: {}
gamma: 0.99
tau: 0.005
replay_size: 1000
precision: "fp32"
batch_size: 16
actor_lr: 0.0003
critic_lr: 0.0003
random_steps: 15
critic_updates: 1
update_every: 1
cool_down: [20, 50]
train_steps: null
survival_bonus: 0.0
alpha: 1.0
alpha_lr: 0.0003
tune_alpha: true
target_entropy: "auto"
normalise: false
actor_grad_clip: 10.0
plan_length: 1
model_free: true
dynamics:
  hidden: [200, 200, 200, 200]
  networks: 7
  elites: 5
  lr: 0.001
  weight_decay: 0.0001
  batch_size: 256
  first_batches: 3000
  batches: 300
  patience: 5
  holdout: 5000
  termination: "auto"
rollouts:
  starts: 100000
  keep: 1000
  length: [1, 1]
  over: [20000, 50000]
refit_every: 15
real_share: 0.05
actor_batch_size: 240
bias_episodes: 2
