# SAC on Humanoid, from positions and velocities only, with categorical critics.
algorithm: sac
env:
  id: Humanoid-v5
  kwargs:
    include_cinert_in_observation: false
    include_cvel_in_observation: false
    include_qfrc_actuator_in_observation: false
    include_cfrc_ext_in_observation: false
stop: {reward: 5300, env_steps: 8e5}
normalise: true
return_steps: 4
policy: {hidden: [192, 192]}
critic: {kind: categorical, hidden: [192, 192, 192], kwargs: {atoms: 101, limit: 8}}
update_every: 2
policy_delay: 2
tau: 0.01
critic_lr: 6e-4
actor_lr: 6e-4
alpha_lr: 6e-4
target_entropy: -24
eval: {every: 20, episodes: 10}
