# ES-MAML on a point that must reach an unseen goal.
algorithm: es-maml
env: {id: "raywm.worlds.navigation:Navigation", max_steps: 20, lockstep: true}
stop: {iterations: 50}
policy: {kind: linear, normalise: false}
block: 8
eval: {every: 10, episodes: 40}
