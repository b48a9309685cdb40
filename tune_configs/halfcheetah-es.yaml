# A linear policy for HalfCheetah, by ARS.
algorithm: es
env: {id: HalfCheetah-v5}
stop: {reward: 3650, env_steps: 1.3e7}
policy: {kind: linear}
search: {method: ars, population: 32, top: 8, sigma: 0.05, learning_rate: 0.02}
eval: {every: 10, episodes: 12}
