# A Tune search over CEM-RL's update style and learning rate on Pendulum.
algorithm: cem-rl
env: {id: Pendulum-v1}
stop: {env_steps: 8000}
lag: 0  # Members train and play in the same generation, as in the paper.
policy: {hidden: [64, 64], activation: relu}
critic: {hidden: [64, 64]}
gamma: 0.98
learning_starts: 2000
random_steps: 2000
same_episodes: true
precision: fp32
update_style: {grid: [original, scaled]}
critic_lr: {loguniform: [3e-4, 3e-3]}
tune: {samples: 2}
