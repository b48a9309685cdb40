"""Stable-Baselines3's PPO on the environment of a raywm run, until it walks or its time is up.

It has the library's default settings, with normalised observations and rewards, and 16 environments in one process:
stepping them through pipes is slower than stepping them in turn. Its validations are not on its clock.
"""

import json
import sys
import time

import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import raywm

ENVS = 16
STEPS_BETWEEN_VALIDATIONS = 16_384  # Its time is rounded up to the next validation, so they must be close together.


def share_of_successes(model: PPO, envs: list) -> float:
    live = {env: env.reset(seed=10**6 + index)[0] for index, env in enumerate(envs)}
    successes = 0
    while live:
        observations = model.get_vec_normalize_env().normalize_obs(np.array(list(live.values())))
        for env, action in zip(list(live), model.predict(observations, deterministic=True)[0], strict=True):
            live[env], _, terminated, truncated, info = env.step(action)
            if terminated or truncated:
                successes += bool(info["is_success"])
                del live[env]
    return successes / len(envs)


def train(run: str, seed: int, wanted: float, limit: float, began: float) -> list:
    """The seconds and steps that it took, and its best share of successes."""
    env = VecNormalize(DummyVecEnv([lambda: raywm.make_env(run)] * ENVS))
    model = PPO("MlpPolicy", env, n_steps=2048 // ENVS, seed=seed, device="cpu")
    validation_envs = [raywm.make_env(run) for _ in range(ENVS)]
    best = validating = seconds = 0.0
    while best < wanted and seconds < limit:
        model.learn(STEPS_BETWEEN_VALIDATIONS, reset_num_timesteps=False)
        paused = time.time()
        seconds = paused - began - validating
        best = max(best, share_of_successes(model, validation_envs))
        validating += time.time() - paused
    return [seconds, model.num_timesteps, best]


if __name__ == "__main__":
    print(json.dumps(train(*json.loads(sys.argv[1]))))
