# MPPVE on Ant, from positions and velocities only, learning through its model.
algorithm: mppve
env: {id: Ant-v5, kwargs: {include_cfrc_ext_in_observation: false}}
stop: {env_steps: 5e4}
# The fastest gaits end on the back. These make that cost more, and keep the time spent there out of the model's data.
gamma: 0.995
target_entropy: -4
train_steps: 250
refit_every: 500
actor_lr: {env_steps: [[3e4, 4e-4], [5e4, 2e-5]]}  # So that the last policy has settled.
eval: {every: 5, episodes: 4}
