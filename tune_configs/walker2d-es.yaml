# A linear policy for Walker2d, by ARS.
algorithm: es
env: {id: Walker2d-v5}
stop: {reward: 4400, env_steps: 1e8}
policy: {kind: linear, squash: clip, bias: false}
search: {method: ars, population: 80, top: 30, sigma: 0.025, learning_rate: 0.03}
eval: {every: 10, episodes: 10}
