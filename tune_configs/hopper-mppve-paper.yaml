# MPPVE on Hopper, with the authors' settings.
algorithm: mppve
env: {id: Hopper-v5}
stop: {env_steps: 1.05e5}
plan_length: 3
target_entropy: -1
rollouts: {length: {env_steps: [[25000, 1], [55000, 4]]}}
