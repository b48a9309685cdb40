# MPPVE on Walker2d, with the authors' settings.
algorithm: mppve
env: {id: Walker2d-v5}
stop: {env_steps: 2.05e5}
plan_length: 2
target_entropy: -3
