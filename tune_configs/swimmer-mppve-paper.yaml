# MPPVE on Swimmer, with the authors' settings.
algorithm: mppve
env: {id: Swimmer-v5}
stop: {env_steps: 2.05e5}
plan_length: 3
target_entropy: -1
