# CEM-RL on Walker2d, with the paper's settings.
algorithm: cem-rl
env: {id: Walker2d-v5}
stop: {env_steps: 1e6}
lag: 0  # Members train and play in the same generation, as in the paper.
