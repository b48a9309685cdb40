# The experiment as it runs, written by raywm.
algorithm: "sac"
env:
  id: "Pendulum-v1"
  kwargs: {}
  wrappers: []
  max_steps: 20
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
  hidden: [16, 16]
  activation: "relu"
critic:
  kind: "categorical"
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
cool_down: [20, 60]
train_steps: null
survival_bonus: 0.0
iteration_steps: 15
alpha: 0.01
alpha_lr: 0.0003
tune_alpha: true
target_entropy: "auto"
normalise: true
actor_grad_clip: null
policy_delay: 1
return_steps: 2
