# A linear policy for Humanoid, by ARS. It needs a cluster, and has not been run to its end.
algorithm: es
env: {id: Humanoid-v5}
stop: {reward: 6400, env_steps: 3e8}
policy: {kind: linear, squash: clip, bias: false}
search: {method: ars, population: 460, top: 230, sigma: 0.02, learning_rate: 0.05}
block: 115
train_steps: 400
train_integrator: implicitfast
eval: {every: 10, episodes: 10}
