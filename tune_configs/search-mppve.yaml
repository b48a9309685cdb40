# A Tune search over MPPVE's plan length on the inverted pendulum, with small networks.
algorithm: mppve
env: {id: InvertedPendulum-v5}
stop: {env_steps: 3000}
plan_length: {grid: [1, 2, 3]}
target_entropy: -0.05
random_steps: 1000
policy: {hidden: [64, 64]}
critic: {hidden: [64, 64]}
dynamics: {hidden: [64, 64], first_batches: 1000}
rollouts: {starts: 2e4, length: {env_steps: [[1000, 1], [2000, 5]]}}
eval: {every: 1}
