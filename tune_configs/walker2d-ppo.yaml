# PPO on Walker2d, trained with a cheaper integrator.
algorithm: ppo
env: {id: Walker2d-v5}
stop: {env_steps: 2.5e6}
train_integrator: implicitfast
eval: {every: 100, episodes: 8}
