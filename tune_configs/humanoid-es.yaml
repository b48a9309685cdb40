# A linear policy for Humanoid, by PGPE with ClipUp.
algorithm: es
env: {id: Humanoid-v5}
stop: {reward: 6400, minutes: 68}
policy: {kind: linear, squash: clip, bias: false}
# The noise and steps of Toklu et al. (2020), scaled from the motors' range of 0.4 to actions in [-1, 1].
search: {method: pgpe, optimizer: clipup, population: 512, sigma: 0.0085, learning_rate: 0.019}
block: 128
train_steps: 400
train_integrator: implicitfast
eval: {every: 10, episodes: 10}
