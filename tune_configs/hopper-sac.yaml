# SAC on Hopper, with small categorical critics, tuned for wall time.
algorithm: sac
env: {id: Hopper-v5}
stop: {reward: 3000, env_steps: 2e5}
workers: 0  # Only validation would use workers, and it takes less time than Ray's start.
random_steps: 2000
normalise: true
return_steps: 4
policy: {hidden: [128, 128]}
critic: {kind: categorical, hidden: [128, 128, 128], kwargs: {atoms: 101, limit: 10}}
batch_size: 192
policy_delay: 2
tau: 0.02
critic_lr: 1e-3
actor_lr: 1e-3
alpha_lr: 1e-3
target_entropy: -1
eval: {every: 2, episodes: 5}
