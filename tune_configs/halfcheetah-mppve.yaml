# MPPVE on HalfCheetah, learning through its model.
algorithm: mppve
env: {id: HalfCheetah-v5}
stop: {env_steps: 2.5e4}
eval: {episodes: 4}
