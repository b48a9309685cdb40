# A small network for Walker2d, by OpenES. A linear policy stalls on most seeds.
algorithm: es
env: {id: Walker2d-v5}
stop: {reward: 3900, env_steps: 4e7}
policy: {kind: mlp, hidden: [16], squash: clip}
search: {method: openes, population: 128, sigma: 0.05, learning_rate: 0.03}
block: 64
survival_bonus: 0  # Without the bonus, a dive forward outscores the first steps.
train_steps: 400
train_integrator: implicitfast
eval: {every: 20, episodes: 12}
