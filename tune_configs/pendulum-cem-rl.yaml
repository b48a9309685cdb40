# CEM-RL swings the pendulum up, with small networks.
algorithm: cem-rl
env: {id: Pendulum-v1}
stop: {env_steps: 1.4e4}
lag: 0  # Members train and play in the same generation, as in the paper.
policy: {hidden: [64, 64], activation: relu}
critic: {hidden: [64, 64]}
gamma: 0.98
learning_starts: 2000
random_steps: 2000
same_episodes: true
precision: fp32
eval: {episodes: 20}
