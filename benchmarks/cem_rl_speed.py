"""Real steps a second of CEM-RL's `original` style on HalfCheetah, with the paper's networks.

    python -m benchmarks.cem_rl_speed [--episode 100] [--workers 2]

Short episodes keep it quick; the updates for each real step are the same at any length. `Plain` is also the tests'
oracle. With workers it starts Ray.
"""

import argparse
import copy
import importlib.util
import time

import numpy as np
import torch
from torch.nn import functional

from benchmarks.mppve_speed import descend, flatten, modules, seconds, sequential, soft_update
from benchmarks.records import record_table
from raywm.algorithms.base import Host
from raywm.models.precision import resolve_precision
from raywm.rollouts.pool import LocalPool, one_thread
from raywm.runs.loading import load_plan


class Plain:
    """The members one by one, in torch.nn and fp32. It takes the tuned form's batches, so the two can be compared."""

    def __init__(self, algorithm):
        self.algorithm, self.settings, self.td3 = algorithm, algorithm.settings, algorithm.td3
        self.critics = modules(self.td3.critic.online)
        self.targets = copy.deepcopy(self.critics)
        self.adam = torch.optim.Adam(self.critics.parameters(), self.settings.critic_lr)

    def batches(self, count, seed):
        for rows, noise in self.td3.draw(self.algorithm.replay, count, np.random.default_rng(seed)):
            yield from zip(rows, noise, strict=True)

    def update_critics(self, target_actor, batch, noise):
        observations, actions, rewards, terminated, next_observations = self.td3.layout.split(batch)
        inputs = torch.cat([observations, actions], 1)
        noise = noise.clamp(-self.settings.target_noise_clip, self.settings.target_noise_clip)
        with torch.no_grad():
            next_inputs = torch.cat(
                [next_observations, (target_actor(next_observations).tanh() + noise).clamp(-1, 1)], 1
            )
            target = rewards + self.settings.gamma * (1 - terminated[:, None]) * torch.min(
                *(q(next_inputs) for q in self.targets)
            )
        descend(self.adam, sum(functional.mse_loss(q(inputs), target) for q in self.critics))

    def update_actor(self, actor, adam, observations):
        descend(adam, -self.critics[0](torch.cat([observations, actor(observations).tanh()], 1)).mean())

    def train(self, members):
        settings, algorithm, steps = self.settings, self.algorithm, self.algorithm.latest_steps
        size, rows = self.td3.layout.observations, algorithm.replay.filled
        for index in range(settings.n_grad):
            actor = sequential(self.td3.actor_widths, settings.policy.activation, members[index])
            target, adam = copy.deepcopy(actor), torch.optim.Adam(actor.parameters(), settings.actor_lr)
            if settings.update_style == "original":
                for batch, noise in self.batches(steps // settings.n_grad, algorithm.batch_seed(index, 0)):
                    self.update_critics(target, batch, noise)
                    soft_update(self.targets, self.critics, settings.tau)
                rng = np.random.default_rng(algorithm.batch_seed(index, 1))
                for picks in rng.integers(len(rows), size=(steps, settings.batch_size)):
                    self.update_actor(actor, adam, torch.tensor(rows[picks, :size]))
            else:
                count = steps if settings.update_style == "td3_like" else 2 * steps // settings.n_grad
                for number, (batch, noise) in enumerate(self.batches(count, algorithm.batch_seed(index, 0)), 1):
                    self.update_critics(target, batch, noise)
                    if number % 2 == 0:
                        self.update_actor(actor, adam, batch[:, :size])
                        soft_update(target, actor, settings.tau)
                        soft_update(self.targets, self.critics, settings.tau)
            members[index] = flatten([actor])[0]
        return {}


def rate(precision, episode, plain=False):
    changes = {"precision": precision, "workers": 0, "env.max_steps": episode, "learning_starts": 0}
    algorithm = load_plan("halfcheetah-cem-rl-paper", changes).first.build(Host(LocalPool(), None))
    if plain:
        algorithm.train = Plain(algorithm).train
    algorithm.step()
    return algorithm.latest_steps / seconds(algorithm.step)


def rate_on_ray(precision, episode, workers):
    from raywm.rllib import CEMRLConfig

    config = CEMRLConfig().environment("HalfCheetah-v5", max_steps=episode).env_runners(num_env_runners=workers)
    algorithm = config.training(precision=precision, learning_starts=0).build_algo()
    try:
        for _ in range(2):  # the workers import torch in the second
            algorithm.train()
        return algorithm.core.latest_steps / seconds(algorithm.train, clock=time.perf_counter)
    finally:
        algorithm.stop()


def rate_of_sb3(steps):
    from stable_baselines3 import TD3

    model = TD3("MlpPolicy", "HalfCheetah-v5", learning_starts=100, batch_size=100, device="cpu", seed=0).learn(110)
    return steps / seconds(lambda: model.learn(steps, reset_num_timesteps=False))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--episode", type=int, default=100, help="steps in an episode")
    parser.add_argument("--workers", type=int, default=0, help="also time this many rollout actors")
    episode, workers = vars(parser.parse_args()).values()
    with one_thread():
        rates = {"plain fp32, one core": rate("fp32", episode, plain=True)}
        for precision in dict.fromkeys(("fp32", resolve_precision("auto"))):
            rates[f"tuned {precision}, one core"] = rate(precision, episode)
        if importlib.util.find_spec("stable_baselines3"):
            rates["Stable-Baselines3 TD3, one core"] = rate_of_sb3(5 * episode)
    if workers:
        rates[f"tuned, {workers} workers"] = rate_on_ray("auto", episode, workers)
    plain = rates["plain fp32, one core"]
    table = [
        {"Form": name, "Steps a second": round(value), "Against plain": round(value / plain, 1)}
        for name, value in rates.items()
    ]
    record_table("cem_rl_speed", table)


if __name__ == "__main__":
    main()
