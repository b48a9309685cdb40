"""Stable-Baselines3's TD3 and SAC, and sb3-contrib's ARS.

Settings are those of the v4 tasks in rl_zoo3 2.9.2, hyperparams/{ars,td3,sac}.yml. The one change is SAC's discount on
Swimmer, 0.999 there, which is the 0.9999 that the Zoo gives TD3.
"""

import numpy as np
import torch
from stable_baselines3 import SAC, TD3
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from benchmarks.peers.referee import CORES, Referee, run

FOREVER, WARM_UP = 10**12, 10_000
ARS_SETTINGS = {
    "Swimmer-v5": {"n_delta": 1, "n_top": 1, "delta_std": 0.01, "learning_rate": 0.02},
    "HalfCheetah-v5": {"n_delta": 32, "n_top": 4, "delta_std": 0.03, "learning_rate": 0.02},
    "Hopper-v5": {"n_delta": 8, "n_top": 4, "delta_std": 0.025, "learning_rate": 0.01, "alive_bonus_offset": -1},
}


class Ticks(BaseCallback):
    def __init__(self, referee: Referee) -> None:
        super().__init__()
        self.referee = referee

    def _on_rollout_start(self) -> None:  # just after an update
        self.referee.tick(self.model.num_timesteps, lambda: self.act)

    def _on_step(self) -> bool:
        return True

    def act(self, observations: np.ndarray) -> np.ndarray:
        if normaliser := self.model.get_vec_normalize_env():
            observations = normaliser.normalize_obs(observations)
        return self.model.predict(observations, deterministic=True)[0]


def ars(referee: Referee) -> None:
    from sb3_contrib import ARS
    from sb3_contrib.common.vec_env import AsyncEval

    def make() -> VecEnv:
        env = make_vec_env(referee.task)
        return env if referee.task == "Swimmer-v5" else VecNormalize(env, norm_reward=False)

    torch.set_num_threads(1)  # each core has a process
    model = ARS("LinearPolicy", make(), seed=referee.seed, **ARS_SETTINGS[referee.task])
    workers = AsyncEval([make] * CORES, model.policy, start_method="fork")  # the default imports torch again
    workers.seed(referee.seed)
    referee.begin()
    model.learn(FOREVER, Ticks(referee), log_interval=None, async_eval=workers)


def td3(referee: Referee) -> None:
    env = make_vec_env(referee.task)
    noise = NormalActionNoise(np.zeros(env.action_space.shape), np.full(env.action_space.shape, 0.1))
    settings = {"learning_rate": 1e-3, "batch_size": 256, "policy_kwargs": {"net_arch": [400, 300]}}
    learn(referee, TD3, env, action_noise=noise, train_freq=1, gradient_steps=1, **settings)


def sac(referee: Referee) -> None:
    learn(referee, SAC, make_vec_env(referee.task))


def learn(referee: Referee, kind: type[OffPolicyAlgorithm], env: VecEnv, **settings: object) -> None:
    torch.set_num_threads(CORES)  # the time goes on updates, so the cores are the learner's
    model = kind(
        "MlpPolicy", env, learning_starts=WARM_UP, gamma=referee.gamma, seed=referee.seed, device="cpu", **settings
    )
    referee.begin(WARM_UP)
    model.learn(FOREVER, Ticks(referee), log_interval=None)


if __name__ == "__main__":
    run(ars=ars, td3=td3, sac=sac)
