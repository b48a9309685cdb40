# CEM-RL on Swimmer, with the paper's settings.
algorithm: cem-rl
env: {id: Swimmer-v5}
stop: {env_steps: 1e6}
lag: 0  # Members train and play in the same generation, as in the paper.
gamma: 0.9999
