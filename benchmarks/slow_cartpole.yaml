# PPO with three keys, where a step takes 5 ms.
algorithm: ppo
env: {id: "sleeping.py:Sleeping", kwargs: {inner: CartPole-v1, seconds: 0.005}}
stop: {env_steps: 19968}  # The last whole iteration within 20,000 steps.
