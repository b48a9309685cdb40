# MPPVE on Ant, from positions and velocities only, with the authors' settings.
algorithm: mppve
env:
  id: Ant-v5
  kwargs:
    include_cfrc_ext_in_observation: false
stop: {env_steps: 3.05e5}
plan_length: 2
target_entropy: -4
rollouts: {length: {env_steps: [[25000, 1], [155000, 20]]}}
