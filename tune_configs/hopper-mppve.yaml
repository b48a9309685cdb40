# MPPVE on Hopper, with fewer and larger updates than the authors' so that it suits two cores.
algorithm: mppve
env: {id: Hopper-v5}
stop: {reward: 3050, env_steps: 3e4}
plan_length: 3
target_entropy: -1
critic_updates: 8
tau: 0.0125  # the targets follow as fast, for each real step, as with the authors' 20 updates
critic_lr: 7e-4
actor_lr: 1e-3
alpha: 0.3
dynamics: {batches: 200}
rollouts: {starts: 5e4, length: [1, 4], over: [2e4, 5e4]}
eval: {every: 2}
