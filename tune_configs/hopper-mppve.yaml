# MPPVE on Hopper, with small categorical critics and few updates so that it suits two cores.
algorithm: mppve
env: {id: Hopper-v5}
stop: {env_steps: 3e4}
plan_length: 3
random_steps: 2000
normalise: true
gamma: 0.995         # At 0.99 a fall costs too little, and the return swings.
train_steps: 500     # Most falls come in the first hops, so the replay needs many starts.
survival_bonus: 0.7  # With the whole bonus, some seeds stand still to the end.
policy: {hidden: [128, 128]}
critic: {kind: categorical, hidden: [128, 128, 128], kwargs: {atoms: 101, limit: 10}}
critic_updates: 5
batch_size: 160
real_share: 0.25
tau: 0.02
critic_lr: 1e-3
actor_lr: {env_steps: [[2.3e4, 1e-3], [3e4, 2e-5]]}  # So that the last policy has settled.
alpha_lr: 1e-3
target_entropy: -1
dynamics: {hidden: [128, 128, 128, 128], networks: 4, elites: 4, first_batches: 1500, batches: 300}
rollouts: {starts: 1e4, length: {env_steps: [[2000, 2], [22000, 8]]}}
eval: {every: 4, episodes: 4}
