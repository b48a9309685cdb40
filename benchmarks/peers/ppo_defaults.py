"""Stable-Baselines3's PPO with every default, on one core. Like raywm, it reports the policy that validated best."""

import copy
import math
import time

import gymnasium as gym
import torch
from stable_baselines3 import PPO

from benchmarks.peers.referee import play
from raywm import seeds

STEPS_BETWEEN_VALIDATIONS = 10_240


def mean_return(policy, task: str, starts: list[int]) -> float:
    envs = [gym.make(task) for _ in starts]
    return play(envs, starts, lambda observations: policy.predict(observations, deterministic=True)[0])


def train(task: str, seed: int, limit: float, threshold: float, validations: int, tests: int) -> tuple:
    """The test return, seconds and steps. Its validations are not on its clock, though raywm's are on raywm's."""
    torch.set_num_threads(1)
    model = PPO("MlpPolicy", task, seed=seed, device="cpu")
    validation_starts = seeds.episodes(seed, seeds.Purpose.VALIDATION, validations).tolist()
    best_return, best_policy = -math.inf, None
    seconds = 0.0
    while best_return < threshold and seconds < limit:
        began = time.perf_counter()
        model.learn(STEPS_BETWEEN_VALIDATIONS, reset_num_timesteps=False)
        seconds += time.perf_counter() - began
        found = mean_return(model.policy, task, validation_starts)
        if found > best_return:
            best_return, best_policy = found, copy.deepcopy(model.policy.state_dict())
    model.policy.load_state_dict(best_policy)
    test_starts = seeds.episodes(0, seeds.Purpose.TEST, tests).tolist()
    return mean_return(model.policy, task, test_starts), seconds, model.num_timesteps
