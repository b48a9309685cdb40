# PPO on Ant, from positions and velocities only, trained with a cheaper integrator.
algorithm: ppo
env: {id: Ant-v5, kwargs: {include_cfrc_ext_in_observation: false}}
stop: {env_steps: 2e6}
train_integrator: implicitfast
lag: 1
gamma: 0.98
gae_lambda: 0.9
std: 0.35
eval: {every: 50, episodes: 8}
