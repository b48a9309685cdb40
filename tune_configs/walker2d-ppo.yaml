# PPO on Walker2d, trained with a cheaper integrator.
algorithm: ppo
env: {id: Walker2d-v5}
stop: {env_steps: 2e6}
train_integrator: implicitfast
lag: 1
eval: {every: 25, episodes: 8}
