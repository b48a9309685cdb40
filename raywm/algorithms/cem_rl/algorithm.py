"""`algorithm: cem-rl`."""

import time
from collections.abc import Iterator

import numpy as np

from raywm import seeds
from raywm.algorithms.base import Host
from raywm.algorithms.cem_rl.actor_phase import ActorJob, ActorPhase
from raywm.algorithms.cem_rl.settings import CEMRLExperiment
from raywm.algorithms.cem_rl.td3 import TD3, Trainee
from raywm.algorithms.off_policy import OffPolicy, require_finite
from raywm.algorithms.returns import FLAT, return_metrics
from raywm.data.replay import Replay
from raywm.data.windows import Windows
from raywm.errors import RunError
from raywm.models.stack import initial
from raywm.models.torch_state import threads
from raywm.policies.policy import Policy
from raywm.rollouts.exploration import Exploration
from raywm.rollouts.scoring import Arena, score
from raywm.search.cem import CEM
from raywm.search.population import Dense
from raywm.stored import Tree


class CEMRL(OffPolicy):
    settings: CEMRLExperiment

    def __init__(self, settings: CEMRLExperiment, host: Host) -> None:
        super().__init__(settings, host)
        self.layout = Windows(self.described.inputs, self.described.actions.size)
        self.network = settings.policy.network(self.layout.observations, self.layout.actions)
        self.replay = Replay(settings.replay_size, self.layout.width)
        self.td3 = TD3(settings, self.layout, host.device, self.precision)
        start = initial(self.td3.widths, 1, seeds.rng(settings.seed, seeds.Purpose.INIT))[0]
        self.search = CEM(settings.search, start, settings.seed)
        self.alone = Trainee(self.td3, start) if settings.plain_td3 else None
        self.generation = self.steps = self.latest_steps = 0

    def step(self) -> Tree:
        settings, began = self.settings, time.perf_counter()
        at_random = self.steps < settings.random_steps
        members = self.alone.actor.numpy() if self.alone else self.search.ask().members(0, settings.search.population)
        learning = not at_random and self.steps >= settings.learning_starts and len(self.replay) > 0
        metrics = self.train(members) if learning and (self.alone or settings.n_grad) else {}
        trained = time.perf_counter()
        returns, played = self._play(members, at_random)
        if not at_random and not self.alone:
            if "critic_loss" in metrics:
                metrics |= _shares(returns, settings.n_grad, settings.search.elites or len(members) // 2)
            if not self.search.tell(Dense(members), returns):
                metrics["warning"] = FLAT
            metrics["sigma"] = self.search.sigma
        self.generation += 1
        seconds = {"seconds_learning": trained - began, "seconds_rollouts": time.perf_counter() - trained}
        return self.warning | metrics | played | seconds

    def train(self, members: np.ndarray) -> Tree:
        """Gradient steps on the first members, in place."""
        settings, steps = self.settings, self.latest_steps
        if settings.update_style == "original" and not self.alone:
            members[: settings.n_grad] = self._phases(members[: settings.n_grad])
            return require_finite(self.td3.metrics())
        scaled = settings.update_style == "scaled" and not self.alone
        updates = max(2, 2 * steps // settings.n_grad) if scaled else steps
        with threads(settings.resources.threads or 1):
            for index in range(1 if self.alone else settings.n_grad):
                trainee = self.alone or Trainee(self.td3, members[index])
                self.td3.interleave(trainee, self.replay, updates, np.random.default_rng(self.batch_seed(index, 0)))
                members[index] = trainee.actor.numpy()[0]
        return require_finite(self.td3.metrics())

    def _phases(self, members: np.ndarray) -> np.ndarray:
        """The `original` style. No critic update reads a trained actor, so actor phases need not wait in line."""
        settings, critics = self.settings, self.td3.critics.online
        phase = ActorPhase(
            (self.td3.widths, settings.policy.activation),
            (critics.widths, critics.activation),
            np.ascontiguousarray(self.replay.filled[:, : self.layout.observations]),
            self.latest_steps,
            settings.batch_size,
            settings.actor_lr,
            self.precision,
        )
        starts = [self.batch_seed(index, 1) for index in range(len(members))]

        def snapshots() -> Iterator[np.ndarray]:  # on one thread, as the other cores are training actors
            for index, member in enumerate(members):
                updates = max(1, self.latest_steps // len(members))
                self.td3.critic_phase(member, self.replay, updates, np.random.default_rng(self.batch_seed(index, 0)))
                yield critics.numpy()[0]

        if self.host.device != "cpu":
            return phase.train(members, np.array(list(snapshots())), starts, self.host.device).cpu().numpy()
        shared = self.pool.share(phase)
        jobs = (ActorJob(shared, *each) for each in zip(members, snapshots(), starts, strict=True))
        return np.array(list(self.pool.map(jobs)))

    def _play(self, members: np.ndarray, at_random: bool) -> tuple[np.ndarray, Tree]:
        """One episode each, into the replay."""
        settings = self.settings
        noisy = Exploration("noise", settings.action_noise) if settings.action_noise else None
        arena = Arena(
            self.described.world, self.network, record=True, exploration=Exploration("random") if at_random else noisy
        )
        # Random actions follow from the episode's seed, so a shared seed would only repeat an episode.
        sharing = 1 if at_random else len(members) if settings.same_episodes else 2
        starts = seeds.episodes(settings.seed, seeds.Purpose.TRAIN, len(members), self.generation)
        played = score(self.pool, arena, Dense(members), starts[np.arange(len(members)) // sharing, None])
        rows = np.concatenate([self.layout.cut(episode) for episode in played.episodes])
        if not len(rows):
            raise RunError("Every step gave NaN or infinity. Check the environment's rewards and observations.")
        if self.alone or settings.n_grad:
            self.replay.add(rows)
        self.finished, self.latest_steps, self.steps = played.episodes, played.steps, self.steps + played.steps
        return played.returns[:, 0], {
            "env_steps": played.steps,
            **return_metrics(played.returns[:, 0]),
            "episode_length": float(played.lengths.mean()),
            "dropped_steps": played.steps - len(rows),
        }

    def batch_seed(self, member: int, phase: int) -> int:
        return seeds.derive(self.settings.seed, seeds.Purpose.BATCH, self.generation, member, phase)

    def actor_parameters(self) -> np.ndarray:
        return self.alone.actor.numpy()[0] if self.alone else self.search.mean

    def policy(self) -> Policy:
        return self.make_policy(self.network, self.actor_parameters())

    def state(self) -> Tree:
        return {
            "counts": [self.generation, self.steps, self.latest_steps],
            **self.arithmetic(),
            "search": self.search.state(),
            "critics": self.td3.critics.state(),
            "alone": self.alone and self.alone.state(),
            "replay": self.replay.state(),
        }

    def load(self, state: Tree) -> None:
        self.generation, self.steps, self.latest_steps = state["counts"]
        self.keep_arithmetic(state)
        self.td3.precision = self.precision
        self.search.load(state["search"])
        self.td3.critics.load(state["critics"], self.precision)
        self.replay.load(state["replay"])
        if self.alone:
            self.alone = Trainee(self.td3, self.search.mean)
            self.alone.load(state["alone"])


def _shares(returns: np.ndarray, trained: int, elites: int) -> Tree:
    """Whether gradient steps help: the trained members' return, and their share of the elites."""
    best = np.argsort(-np.where(np.isfinite(returns), returns, -np.inf), kind="stable")[:elites]
    return {
        "trained_return_mean": float(returns[:trained].mean()),
        "trained_elite_share": float((best < trained).mean()),
    }
