# PPO on Humanoid, from positions and velocities only, trained with a cheaper integrator.
algorithm: ppo
env:
  id: Humanoid-v5
  kwargs:
    include_cinert_in_observation: false
    include_cvel_in_observation: false
    include_qfrc_actuator_in_observation: false
    include_cfrc_ext_in_observation: false
stop: {env_steps: 4e6}
train_integrator: implicitfast
policy: {hidden: [128, 128]}
critic: {hidden: [256, 128]}
segment_steps: 128
batch_size: 1024
std: 0.5
eval: {every: 30, episodes: 4}
