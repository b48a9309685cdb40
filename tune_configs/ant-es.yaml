# A linear policy for Ant, by ARS. Not run to the end.
algorithm: es
env: {id: Ant-v5}
stop: {reward: 3600, env_steps: 1e8}
policy: {kind: linear, squash: clip, bias: false}
search: {method: ars, population: 120, top: 20, sigma: 0.025, learning_rate: 0.015}
eval: {every: 10, episodes: 10}
