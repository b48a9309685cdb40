# A search by PBT over the outer step size and the inner noise of ES-MAML, on point navigation.
algorithm: es-maml
env: {id: "raywm.worlds.navigation:Navigation", max_steps: 20, lockstep: true}
stop: {iterations: 60}
policy: {kind: linear, normalise: false}
search: {learning_rate: {loguniform: [0.005, 0.1]}}
adapt: {sigma: {loguniform: [0.03, 0.3]}}
block: 8
eval: {every: 5, episodes: 40}
tune: {scheduler: pbt, samples: 4, interval: 3.3e5}
