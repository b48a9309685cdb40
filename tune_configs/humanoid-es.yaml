# A linear policy for Humanoid, by ARS.
algorithm: es
env: {id: Humanoid-v5}
stop: {reward: 6400, minutes: 85}
policy: {kind: linear, squash: clip, bias: false}
search: {method: ars, population: 256, top: 128, sigma: 0.02, learning_rate: 0.035}
block: 128
survival_bonus: 3  # With all 5 taken off, it sprints and falls.
train_steps: 400
train_integrator: implicitfast
eval: {every: 10, episodes: 10}
