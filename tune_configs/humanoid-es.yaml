# A linear policy for Humanoid, by ARS.
algorithm: es
env: {id: Humanoid-v5}
stop: {reward: 6000, env_steps: 3e8}
policy: {kind: linear, squash: clip, bias: false}
search: {method: ars, population: 460, top: 230, sigma: 0.02, learning_rate: 0.05}
eval: {every: 10, episodes: 10}
