# CEM-RL on HalfCheetah, with four members and small categorical critics so that it suits two cores.
algorithm: cem-rl
env: {id: HalfCheetah-v5}
stop: {reward: 11000, env_steps: 1e6}
lag: 0  # Members train and play in the same generation, as in the paper.
policy: {hidden: [192, 192], activation: relu}
critic: {kind: categorical, hidden: [128, 128, 128], activation: relu, kwargs: {atoms: 101, limit: 6}}
search: {population: 4}
n_grad: 2
update_style: scaled
update_every: 2
batch_size: 128
tau: 0.01
random_steps: 8000
learning_starts: 8000
action_noise: 0.1
eval: {every: 2, episodes: 6}
