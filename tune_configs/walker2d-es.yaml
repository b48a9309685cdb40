# A small network for Walker2d, by OpenES. A linear policy stalls on most seeds.
algorithm: es
env: {id: Walker2d-v5}
stop: {reward: 3800, minutes: 19}
policy: {kind: mlp, hidden: [16], squash: clip}
search:
  method: openes
  population: 128
  sigma: 0.05
  learning_rate: 0.03
  learning_rate_decay: 0.995
  learning_rate_floor: 0.006
block: 64
survival_bonus: 0  # Without the bonus, a dive forward outscores the first steps.
# On whole episodes the walker learns to stand still, and with a fixed cut it learns to fall just after it.
train_steps: {iterations: [[0, 250], [250, 1000]]}
train_integrator: implicitfast
eval: {every: 15, episodes: 12}
