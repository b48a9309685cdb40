# A linear policy for Ant, by ARS, from positions and velocities only.
algorithm: es
env: {id: Ant-v5, kwargs: {include_cfrc_ext_in_observation: false}}
stop: {reward: 3400, env_steps: 1.2e7}
policy: {kind: linear, squash: clip, bias: false}
search: {method: ars, population: 64, top: 12, sigma: 0.025, learning_rate: 0.015}
block: 32
train_steps: 150
train_integrator: implicitfast
eval: {every: 40, episodes: 10}
