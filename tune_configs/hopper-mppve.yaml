# MPPVE on Hopper, with small categorical critics and few updates so that it suits two cores.
algorithm: mppve
env: {id: Hopper-v5}
stop: {env_steps: 3e4}
plan_length: 3
random_steps: 3000
normalise: true
gamma: 0.995
policy: {hidden: [128, 128]}
critic: {kind: categorical, hidden: [128, 128, 128], kwargs: {atoms: 101, limit: 10}}
critic_updates: 3
batch_size: 192
real_share: 0.25
tau: 0.02
critic_lr: 1e-3
actor_lr: 1e-3
alpha_lr: 1e-3
target_entropy: -1
cool_down: [1.8e4, 3e4]
dynamics: {hidden: [128, 128, 128, 128], networks: 4, elites: 4, batches: 300}
rollouts: {starts: 2e4, length: [1, 5], over: [0, 2e4]}
eval: {every: 4, episodes: 4}
