# MPPVE on HalfCheetah, with the authors' settings.
algorithm: mppve
env: {id: HalfCheetah-v5}
stop: {env_steps: 2.05e5}
plan_length: 2
target_entropy: -3
rollouts: {length: {env_steps: [[25000, 1], [85000, 4]]}}
policy: {hidden: [512, 512]}
critic: {hidden: [512, 512]}
