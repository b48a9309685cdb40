# CEM-RL on HalfCheetah, with the paper's settings.
algorithm: cem-rl
env: {id: HalfCheetah-v5}
stop: {env_steps: 1e6}
lag: 0  # Members train and play in the same generation, as in the paper.
