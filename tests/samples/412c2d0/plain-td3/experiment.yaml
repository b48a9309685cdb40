# The experiment as it runs, written by raywm.
algorithm: "cem-rl"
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
  activation: "tanh"
critic:
  kind: "mlp"
  hidden: [16, 16]
  activation: "leaky_relu"
  kwargs: {}
gamma: 0.99
tau: 0.005
replay_size: 1000
precision: "fp32"
batch_size: 16
actor_lr: 0.001
critic_lr: 0.001
action_noise: 0.1
target_noise: 0.2
target_noise_clip: 0.5
search:
  population: 10
  sigma: 0.03162277660168379
  weight_decay: 0.0
  method: "cem"
  elites: null
  damping: 0.001
  damping_floor: 1e-05
  damping_decay: 0.95
  elitism: false
n_grad: 5
update_style: "original"
update_every: 1
plain_td3: true
learning_starts: 20
random_steps: 0
same_episodes: false
