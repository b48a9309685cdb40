# SAC on HalfCheetah, with small categorical critics, tuned for wall time.
algorithm: sac
env: {id: HalfCheetah-v5}
stop: {reward: 6000, env_steps: 2e5}
workers: 0  # Only validation would use workers, and it takes less time than Ray's start.
policy: {hidden: [128, 128]}
critic: {kind: categorical, hidden: [128, 128, 128], kwargs: {atoms: 51}}
batch_size: 128
policy_delay: 2
tau: 0.01
critic_lr: 1e-3
actor_lr: 1e-3
alpha_lr: 1e-3
eval: {every: 4, episodes: 5}
