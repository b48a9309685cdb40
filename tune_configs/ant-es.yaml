# A linear policy for Ant, by ARS, from positions and velocities only.
algorithm: es
env: {id: Ant-v5, kwargs: {include_cfrc_ext_in_observation: false}}
stop: {reward: 3250, minutes: 28}
policy: {kind: linear, squash: clip, bias: false}
search:
  method: ars
  population: 64
  top: 20
  sigma: 0.02
  learning_rate: 0.015
  learning_rate_decay: 0.995  # At a fixed rate, the gait is lost and found again and again.
  learning_rate_floor: 0.004
block: 32
train_steps: 250
train_integrator: implicitfast
eval: {every: 40, episodes: 12}
