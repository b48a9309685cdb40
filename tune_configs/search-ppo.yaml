# Population-based training of four PPO learners on HalfCheetah.
algorithm: ppo
env: {id: HalfCheetah-v5}
stop: {env_steps: 4e5}
target_kl: {loguniform: [0.005, 0.05]}
critic_lr: {loguniform: [3e-4, 3e-3]}
gae_lambda: {uniform: [0.8, 0.98]}
eval: {every_steps: 8e4, episodes: 4}
tune: {samples: 4, scheduler: pbt, interval: 8e4}
