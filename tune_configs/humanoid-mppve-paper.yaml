# MPPVE on Humanoid, from positions and velocities only, with the authors' settings.
algorithm: mppve
env:
  id: Humanoid-v5
  kwargs:
    include_cinert_in_observation: false
    include_cvel_in_observation: false
    include_qfrc_actuator_in_observation: false
    include_cfrc_ext_in_observation: false
stop: {env_steps: 3.05e5}
plan_length: 2
target_entropy: -8
rollouts: {length: {env_steps: [[25000, 1], [305000, 15]]}, keep: 5000}
refit_every: 1000
dynamics: {hidden: [400, 400, 400, 400], batches: 1200}
eval: {every: 1}
