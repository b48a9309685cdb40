"""Two tuned PPOs on EnvPool's MuJoCo tasks, whose threads step them on both cores.

Torch has one thread, with which both take more steps a second than with two.

rl_games has the settings that it ships for each task. It needs `pip install --no-deps rl-games setproctitle
tensorboardX watchdog`, since it asks for an older psutil. Stable-Baselines3 has those of raywm's experiment.
"""

import math
import tempfile
from importlib.resources import files

import numpy as np
import torch

from benchmarks.peers.referee import CORES, Referee, run

FOREVER = 10**12


def pool_options(referee: Referee) -> dict:
    """EnvPool can leave out only Ant's contact forces. Any other task is played, and so validated, as it comes."""
    if referee.task == "Ant-v5" and referee.kwargs:
        return {"num_threads": CORES, "use_contact_force": False}
    referee.kwargs = {}
    return {"num_threads": CORES}


def rl_games(referee: Referee) -> None:
    import yaml
    from rl_games.common.algo_observer import AlgoObserver
    from rl_games.torch_runner import Runner

    class Ticks(AlgoObserver):
        def after_init(self, agent) -> None:
            self.agent = agent
            referee.begin()

        def after_print_stats(self, *_: object) -> None:
            referee.tick(self.agent.frame, lambda: self.act)

        def act(self, observations: np.ndarray) -> np.ndarray:
            means = self.agent.get_action_values({"obs": torch.as_tensor(observations, dtype=torch.float32)})["mus"]
            return self.agent.preprocess_actions(means)

    name = referee.task.split("-")[0].lower()
    shipped = yaml.safe_load((files("rl_games") / f"configs/mujoco/{name}_envpool.yaml").read_text())
    shipped["params"] |= {"seed": referee.seed + 1, "torch_threads": 1}  # It takes a seed of 0 for none.
    shipped["params"]["config"] |= {
        "env_config": {"env_name": referee.task, "env_type": "gymnasium", **pool_options(referee)},
        "device": "cpu",
        "mixed_precision": False,  # It is for GPUs.
        "torch_compile": False,  # Compiling takes longer than it saves in a race of minutes.
        "max_epochs": FOREVER,
        "train_dir": tempfile.mkdtemp(),
    }
    runner = Runner(Ticks())
    runner.load(shipped)
    runner.run({"train": True})


def sb3(referee: Referee) -> None:
    import envpool
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import VecEnv, VecNormalize

    from benchmarks.peers.sb3 import Ticks
    from raywm.algorithms.ppo.learner import RATE_FACTORS, RATE_STEP

    ours = referee.settings

    class Pooled(VecEnv):
        """An episode that ends is reset in the same step, as Stable-Baselines3 expects."""

        def __init__(self) -> None:
            options = pool_options(referee)
            self.pool = envpool.make_gymnasium(referee.task, num_envs=ours["envs"], seed=referee.seed, **options)
            super().__init__(ours["envs"], self.pool.observation_space, self.pool.action_space)

        def reset(self) -> np.ndarray:
            return self.pool.reset()[0]

        def step_async(self, actions: np.ndarray) -> None:
            self.actions = actions

        def step_wait(self) -> tuple:
            observations, rewards, terminated, truncated, _ = self.pool.step(self.actions)
            infos: list[dict] = [{} for _ in rewards]
            ended = np.flatnonzero(terminated | truncated)
            for row in ended:
                last = observations[row].copy()
                infos[row] = {"terminal_observation": last, "TimeLimit.truncated": not terminated[row]}
            if len(ended):
                observations[ended] = self.pool.reset(ended)[0]
            return observations, rewards - ours["survival_bonus"], terminated | truncated, infos

        def get_attr(self, *_: object) -> list:
            return [None] * self.num_envs

        close = set_attr = env_method = env_is_wrapped = get_attr

    class FollowingTicks(Ticks):
        """The library has no rate that follows the KL divergence, so it is given raywm's rule, once an iteration."""

        factor = 1.0

        def _on_rollout_start(self) -> None:
            super()._on_rollout_start()
            kl = self.model.logger.name_to_value.get("train/approx_kl", ours["target_kl"])
            change = int(kl < ours["target_kl"] / 2) - int(kl > 2 * ours["target_kl"])
            self.factor = float(np.clip(self.factor * RATE_STEP**change, *RATE_FACTORS))

    torch.set_num_threads(1)
    ticks = FollowingTicks(referee)
    layers = {"pi": ours["policy"]["hidden"], "vf": ours["critic"]["hidden"]}
    model = PPO(
        "MlpPolicy",
        VecNormalize(Pooled(), gamma=ours["gamma"]),
        learning_rate=lambda _: ours["actor_lr"] * ticks.factor,
        n_steps=ours["segment_steps"],
        batch_size=ours["batch_size"],
        n_epochs=ours["epochs"],
        gamma=ours["gamma"],
        gae_lambda=ours["gae_lambda"],
        policy_kwargs={"net_arch": layers, "activation_fn": torch.nn.ELU, "log_std_init": math.log(ours["std"])},
        seed=referee.seed,
        device="cpu",
    )
    referee.begin()
    model.learn(FOREVER, ticks, log_interval=None)


if __name__ == "__main__":
    run(rl_games=rl_games, sb3=sb3)
