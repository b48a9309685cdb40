# A search over ARS's noise and step size on Swimmer, by Optuna with ASHA, each configuration on two seeds.
algorithm: es
env: {id: Swimmer-v5}
seeds: [0, 1]
stop: {env_steps: 4.5e5}
policy: {kind: linear, squash: clip, bias: false}
search:
  method: ars
  population: 16
  top: {randint: [2, 8]}
  sigma: {loguniform: [0.02, 0.3]}
  learning_rate: {loguniform: [0.02, 0.3]}
eval: {every: 3, episodes: 4}
tune: {searcher: optuna, samples: 9, scheduler: asha, interval: 1.4e5}
