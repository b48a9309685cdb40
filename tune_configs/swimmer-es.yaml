# A linear policy for Swimmer, by ARS. The quick start.
algorithm: es
env: {id: Swimmer-v5}
stop: {reward: 350, env_steps: 3e6}
policy: {kind: linear, squash: clip, bias: false}
search: {method: ars, population: 16, top: 4, sigma: 0.1, learning_rate: 0.1}
eval: {every: 5, episodes: 8}
