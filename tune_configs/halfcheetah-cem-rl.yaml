# CEM-RL on HalfCheetah, with the paper's settings. About an hour and a half on two cores.
algorithm: cem-rl
env: {id: HalfCheetah-v5}
stop: {env_steps: 1e6}
