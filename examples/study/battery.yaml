# Three algorithms with three seeds each. No month is in two of training, validation and test.
algorithm: {grid: [ppo, sac, es]}
seeds: [0, 1, 2]
env:
  id: battery.py:Battery
  kwargs: {prices: prices.csv, months: [1, 2, 4, 5, 7, 8, 10, 11]}
  lockstep: true  # Batteries share no state, so one process may step many.
eval:
  env: {kwargs: {months: [3, 9]}}
test:
  env: {kwargs: {months: [6, 12]}}
stop: {env_steps: 50_000}
