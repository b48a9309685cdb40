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
  learning_rate_decay: 0.992
  learning_rate_floor: 0.006
block: 64
# Training episodes are whole, since on shorter ones the walker learns to fall just after their end.
survival_bonus: 0.6  # With the whole bonus it stands still, and with none it dives forward.
train_integrator: implicitfast
eval: {every: 10, episodes: 12}
