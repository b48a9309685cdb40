# CEM-RL on Walker2d, with four members and small categorical critics so that it suits two cores.
algorithm: cem-rl
env: {id: Walker2d-v5}
stop: {env_steps: 4e5}
lag: 0  # Members train and play in the same generation, as in the paper.
policy: {hidden: [128, 128], activation: relu}
critic: {kind: categorical, hidden: [128, 128, 128], activation: relu, kwargs: {atoms: 51, limit: 6}}
search: {population: 4}
n_grad: 2
update_style: scaled
update_every: 3
batch_size: 128
tau: 0.02
saturation_penalty: 0.01
# The members' noise follows their gradient steps, so this settles the search too.
actor_lr: {env_steps: [[2.5e5, 7e-4], [4e5, 3e-5]]}
random_steps: 8000
learning_starts: 8000
action_noise: 0.2
eval: {every: 20, episodes: 4}
