# PPO with a CNN on Catch, until it validates as well as World Models should.
algorithm: ppo
env: {id: "catch.py:Catch"}
stop: {reward: 4.8, minutes: 5}
policy: {kind: cnn}
eval: {every_steps: 1e4, episodes: 100}
