# ES-MAML on a HalfCheetah that must find out which way to run. Minutes on two cores.
algorithm: es - maml
env: {id: HalfCheetah - v5, max_steps: 100}
tasks: {direction: [-1, 1]}
stop: {env_steps: 6e6}
policy: {kind: linear}
adapt: {queries: 10, sigma: 0.1, learning_rate: 0.05}
search: {method: openes, population: 32, sigma: 0.05, learning_rate: 0.02}
eval: {every: 10, episodes: 16}
