# ES-MAML on a HalfCheetah that must find out which way to run.
algorithm: es-maml
env: {id: HalfCheetah-v5, max_steps: 100}
tasks: {direction: [-1, 1]}
stop: {env_steps: 3e6}
policy: {kind: linear}
adapt: {method: hill-climb, queries: 8, steps: 2, sigma: 0.1}
search: {method: ars, population: 16, top: 4, sigma: 0.05, learning_rate: 0.04}
eval: {every: 10, episodes: 16}
