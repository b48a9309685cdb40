# MPPVE on HalfCheetah, learning through its model.
algorithm: mppve
env: {id: HalfCheetah-v5}
stop: {env_steps: 2.5e4}
actor_lr: {env_steps: [[1.5e4, 1e-3], [2.5e4, 5e-5]]}  # So that the last policy has settled.
eval: {episodes: 4}
