# A linear policy for Hopper, by ARS.
algorithm: es
env: {id: Hopper-v5}
stop: {reward: 3120, env_steps: 1.3e7}
policy: {kind: linear, squash: clip, bias: false}
search: {method: ars, population: 32, top: 6, sigma: 0.03, learning_rate: 0.02}
eval: {every: 10, episodes: 12}
