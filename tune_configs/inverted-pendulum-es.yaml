# A linear policy that balances InvertedPendulum, by CMA-ES.
algorithm: es
env: {id: InvertedPendulum-v5}
stop: {reward: 1000, env_steps: 1e6}
policy: {kind: linear}
search: {method: cma, population: 16, sigma: 0.3}
eval: {every: 2, episodes: 16}
