# PPO on HalfCheetah, with its defaults.
algorithm: ppo
env: {id: HalfCheetah-v5}
stop: {env_steps: 8e5}
eval: {every: 40, episodes: 4}
