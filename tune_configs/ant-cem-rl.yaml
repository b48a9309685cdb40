# CEM-RL on Ant, with the paper's settings.
algorithm: cem-rl
env: {id: Ant-v5, kwargs: {include_cfrc_ext_in_observation: false}}
stop: {env_steps: 1e6}
lag: 0  # Members train and play in the same generation, as in the paper.
