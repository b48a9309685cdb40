# One Hopper policy for many masses, frictions and motor strengths.
algorithm: es
env: {id: Hopper-v5}
tasks:
  mass: {torso: [0.5, 2.0]}
  friction: [0.7, 1.3]
  gear: [0.8, 1.2]
stop: {env_steps: 3e6}
policy: {kind: linear, squash: clip, bias: false}
search: {method: ars, population: 64, top: 16, sigma: 0.03, learning_rate: 0.02}
block: 64
train_steps: 400
train_integrator: implicitfast
# ARS picks its top pairs by return, which it can only compare within one task.
same_episodes: true
eval: {every: 20, episodes: 16}
