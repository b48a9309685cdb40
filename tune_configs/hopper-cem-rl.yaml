# CEM-RL on Hopper, with the paper's settings. Not run to the end.
algorithm: cem-rl
env: {id: Hopper-v5}
stop: {env_steps: 1e6}
