# MPPVE on HalfCheetah, learning through its model.
algorithm: mppve
env: {id: HalfCheetah-v5}
stop: {env_steps: 2.5e4}
# The fastest gaits end on the back. These make that cost more, and keep the time spent there out of the model's data.
gamma: 0.995
target_entropy: -3
train_steps: 250
actor_lr: {env_steps: [[1.5e4, 1e-3], [2.5e4, 1e-4]]}  # So that the last policy has settled.
eval: {episodes: 4}
