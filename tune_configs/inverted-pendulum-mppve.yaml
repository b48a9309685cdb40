# MPPVE balances the inverted pendulum, with the authors' settings.
algorithm: mppve
env: {id: InvertedPendulum-v5}
stop: {reward: 1000, env_steps: 1e4}
plan_length: 3
target_entropy: -0.05
rollouts: {length: {env_steps: [[5000, 1], [6000, 5]]}}
eval: {every: 1, episodes: 20}
