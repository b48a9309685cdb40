# CEM-RL on HalfCheetah, with the paper's settings. Not run to the end; 300,000 steps take half an hour on two cores.
algorithm: cem-rl
env: {id: HalfCheetah-v5}
stop: {env_steps: 1e6}
