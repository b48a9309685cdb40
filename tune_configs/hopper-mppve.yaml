# MPPVE on Hopper, learning through its model.
algorithm: mppve
env: {id: Hopper-v5}
stop: {env_steps: 2.5e4}
gamma: 0.995  # At 0.99 a fall costs too little.
train_steps: 400  # Whole episodes would show the model too few starts.
actor_lr: {env_steps: [[1.5e4, 4e-4], [2.5e4, 1e-5]]}  # So that the last policy has settled.
eval: {episodes: 4}
