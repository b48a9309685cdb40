# MPPVE on Swimmer, learning through its model.
algorithm: mppve
env: {id: Swimmer-v5}
stop: {env_steps: 1e4}
gamma: 0.999  # The best stroke pays late.
refit_every: 500
eval: {every: 2, episodes: 4}
