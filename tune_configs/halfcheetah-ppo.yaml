# PPO on HalfCheetah, tuned for wall time: it learns while the workers play.
algorithm: ppo
env: {id: HalfCheetah-v5}
stop: {env_steps: 7e5}
lag: 1
std: 0.4
critic: {activation: relu}
eval: {every: 10, episodes: 4}
