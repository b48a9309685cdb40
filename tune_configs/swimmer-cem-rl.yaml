# CEM-RL on Swimmer, where the search does most of the work, so the networks are small and the updates few.
algorithm: cem-rl
env: {id: Swimmer-v5}
stop: {env_steps: 5e5}
lag: 0  # Members train and play in the same generation, as in the paper.
gamma: 0.9999  # The best stroke pays late.
policy: {hidden: [32]}
critic: {hidden: [64, 64]}
search: {sigma: 0.1, damping: 0.01, damping_floor: 1e-4}
update_every: 20
eval: {every: 5, episodes: 4}
