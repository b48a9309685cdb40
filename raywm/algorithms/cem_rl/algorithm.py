"""`algorithm: cem-rl`. An iteration is a generation of the paper's algorithm 1."""

import math
import time
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from raywm import machine, seeds
from raywm.algorithms.base import Host, Iteration
from raywm.algorithms.cem_rl.actor_phase import ActorJob, ActorPhase
from raywm.algorithms.cem_rl.settings import CEMRLExperiment
from raywm.algorithms.off_policy.algorithm import Metrics, OffPolicy, require_finite
from raywm.algorithms.off_policy.critics import follow_schedule, restore, show_rewards, snapshot
from raywm.algorithms.returns import FLAT
from raywm.algorithms.td3.learner import TD3Updates, Trainee
from raywm.algorithms.td3.settings import DRAWN
from raywm.algorithms.timing import seconds_each
from raywm.data.replay import Replay
from raywm.errors import RunError
from raywm.infos import mean_info
from raywm.models.critic import Critic
from raywm.models.torch_state import seeded, threads
from raywm.rollouts.exploration import Exploration
from raywm.rollouts.pool import Future
from raywm.rollouts.scoring import Arena, Scores, start_scoring
from raywm.search.cem import CEM
from raywm.search.population import Dense
from raywm.stored import Tree

POLICY_DELAY = 2  # Critic updates for each actor update, where the two are interleaved.
CRITIC_PHASE, ACTOR_PHASE = 0, 1  # Each has a stream of batches of its own.


class CEMRL(OffPolicy):
    settings: CEMRLExperiment

    def __init__(self, settings: CEMRLExperiment, host: Host) -> None:
        super().__init__(settings, host)
        self.network = settings.policy.network(self.layout.observations, self.layout.actions)
        self.replay = Replay(settings.replay_size, self.layout.width)
        self.td3 = self._make_td3()
        self.search = CEM(settings.search, self.td3.first_actor(), settings.seed)
        self.generation = 0
        self.steps = 0
        self.latest_steps = 0  # Of the previous generation, which sets the number of updates in this one.
        self.trained: np.ndarray | None = None  # With a lag, the members that trained while it played.

    def _make_td3(self) -> TD3Updates:
        return TD3Updates(self.settings, self.layout, self.host.device, self.precision, self.given)

    def step(self) -> Iteration:
        settings = self.settings
        began = time.perf_counter()
        done = Iteration(warnings=list(self.warnings))
        at_random = self.steps < settings.random_steps
        learning = self.steps >= settings.learning_starts and len(self.replay) > 0 and not at_random
        members = self.search.ask().members(0, settings.search.population)
        trainees = members[: settings.n_grad if learning else 0].copy()

        if not settings.lag:
            self.trained = self._train_and_log(trainees, done)
        trained_count = 0
        if self.trained is not None:
            trained_count = min(len(self.trained), len(members))  # PBT may have changed the population.
            members[:trained_count] = self.trained[:trained_count]
        playing = self._start_playing(members, at_random)
        try:
            self.trained = self._train_and_log(trainees, done) if settings.lag else None
            played = playing.result()
        finally:
            playing.cancel()

        done.env_steps = played.steps
        done.returns = returns = played.returns[:, 0]
        done.metrics |= self._store(played)
        if trained_count:
            done.metrics |= _trained_members_metrics(returns, trained_count, settings.search.elites)
        if not at_random:
            if not self.search.tell(Dense(members), returns):
                done.warnings.append(FLAT)
            done.metrics["sigma"] = self.search.sigma
        if settings.n_grad and not learning and self.steps >= max(settings.learning_starts, settings.random_steps):
            done.stage_progress = 1  # The next is far longer, and the time limit holds only from a checkpoint.
        self.generation += 1
        done.metrics["seconds_rollouts"] = time.perf_counter() - began - (done.metrics["seconds_learning"] or 0)
        return done

    def _train_and_log(self, trainees: np.ndarray, done: Iteration) -> np.ndarray | None:
        began = time.perf_counter()
        if len(trainees):
            done.metrics |= self.train(trainees)
        done.metrics["seconds_learning"] = time.perf_counter() - began
        return trainees if len(trainees) else None

    def train(self, members: np.ndarray) -> Metrics:
        """Gradient steps on the first members, in place."""
        follow_schedule(self.td3.critic, self.settings.critic_lr, self.clock)
        if self.settings.update_style == "original":
            losses = torch.cat(self._train_in_phases(members[: self.settings.n_grad]))
        else:
            with threads(self.settings.resources.threads or 1):
                losses = torch.cat(self._train_interleaved(members))
        return require_finite({"critic_loss": float(losses.mean()), "critic_updates": len(losses)})

    @property
    def _steps_to_learn(self) -> int:
        """The S from which each update style counts its updates."""
        return max(1, self.latest_steps // self.settings.update_every)

    def _in_pieces(self, updates: int, member: int) -> Iterator[int]:
        """A member's updates, with a look at the time after each draw from the replay."""
        for done in range(0, updates, DRAWN):
            self.report_progress(member * updates + done, self.settings.n_grad * updates)
            yield min(DRAWN, updates - done)

    def _train_interleaved(self, members: np.ndarray) -> list[Tensor]:
        settings = self.settings
        updates = self._steps_to_learn
        if settings.update_style == "scaled":
            updates = max(POLICY_DELAY, POLICY_DELAY * updates // settings.n_grad)
        losses = []
        for index in range(settings.n_grad):
            trainee = Trainee(self.td3, members[index], self.clock)
            seed = self.batch_seed(index, CRITIC_PHASE)
            with seeded(seed, self.host.device):
                rng = np.random.default_rng(seed)
                for count in self._in_pieces(updates, index):
                    losses.append(self.td3.interleave(trainee, self.replay, count, POLICY_DELAY, rng))
            members[index] = trainee.actor.numpy()
        return losses

    def _train_in_phases(self, members: np.ndarray) -> list[Tensor]:
        """The `original` style. No critic update reads a trained actor, so actor phases need not wait in line."""
        settings = self.settings
        phase = ActorPhase(
            widths=self.td3.actor_widths,
            policy=settings.policy,
            critic=self.td3.critic_factory,
            observations=self._observations(),
            updates=self._steps_to_learn,
            batch_size=settings.batch_size,
            lr=settings.actor_rate(settings.actor_lr, self.clock),
            saturation_penalty=settings.saturation_penalty,
        )
        actor_seeds = [self.batch_seed(index, ACTOR_PHASE) for index in range(len(members))]
        critic_updates = max(1, self._steps_to_learn // len(members))
        losses = []

        def critics() -> Iterator[Critic]:
            """The critic phases keep to one thread, because the other cores are training actors."""
            for index, member in enumerate(members):
                seed = self.batch_seed(index, CRITIC_PHASE)
                with seeded(seed, self.host.device):
                    rng = np.random.default_rng(seed)
                    for count in self._in_pieces(critic_updates, index):
                        losses.append(self.td3.critic_phase(member, self.replay, count, rng))
                yield self.td3.critic

        if self.host.device == "cpu":
            shared = self.pool.share(phase)
            jobs = (
                ActorJob(shared, *each) for each in zip(members, map(snapshot, critics()), actor_seeds, strict=True)
            )
            members[:] = list(self.pool.map(jobs))
        else:
            members[:] = phase.train(members, phase.value_of_stack(critics()), actor_seeds).cpu().numpy()
        return losses

    def _observations(self) -> np.ndarray | Tensor:
        """All those in the replay, as the actors see them."""
        if self.host.device != "cpu":
            return self.td3.standardise(self.layout.split(self.replay.filled_on(self.host.device)).observations)
        observations = np.ascontiguousarray(self.layout.split(self.replay.filled).observations)
        return self.normaliser(observations) if self.normaliser else observations

    def _start_playing(self, members: np.ndarray, at_random: bool) -> Future[Scores]:
        """One episode for each member."""
        settings = self.settings
        exploration: Exploration | None
        if at_random:
            exploration = Exploration("random")
            sharing = 1  # Random actions follow from the episode's seed, so a shared seed would repeat an episode.
        else:
            exploration = Exploration("noise", settings.action_noise) if settings.action_noise else None
            sharing = len(members) if settings.same_episodes else 2
        arena = Arena(self.described.world, self.network, self.normaliser, record=True, exploration=exploration)
        starts = seeds.episodes(settings.seed, seeds.Purpose.TRAIN, len(members), self.generation)
        return start_scoring(self.pool, arena, Dense(members), starts[np.arange(len(members)) // sharing, None])

    def _store(self, played: Scores) -> Metrics:
        rows = np.concatenate([self.layout.cut(episode) for episode in played.episodes])
        if not len(rows):
            raise RunError("Every step gave NaN or infinity. Check the environment's rewards and observations.")
        if self.settings.n_grad:
            self.replay.add(rows)
            for episode in played.episodes:
                show_rewards(self.td3.critic, episode.rewards, ended=True)
        self.finished = played.episodes
        self.latest_steps = played.steps
        self.steps += played.steps
        return {
            **mean_info(played.infos, "train_info_"),
            "episode_length": float(played.lengths.mean()),
            "dropped_steps": played.steps - len(rows),
        }

    def time_learning(self) -> float:
        settings = self.settings
        if not settings.n_grad:
            return 0.0
        rng = np.random.default_rng(0)
        self.replay.add(rng.random((100, self.layout.width), np.float32))
        updates = 4 * settings.n_grad
        self.latest_steps = updates * settings.update_every
        members = self.search.ask().members(0, settings.n_grad)
        seconds = seconds_each(lambda: self.train(members))
        if settings.update_style == "original" and settings.workers:
            critic = seconds_each(lambda: self.td3.critic_phase(members[0], self.replay, updates, rng))
            workers = machine.cores() if settings.workers == "auto" else settings.workers
            waves = math.ceil(settings.n_grad / workers)
            seconds = critic + waves * (seconds - critic) / settings.n_grad
        return seconds / self.latest_steps

    def batch_seed(self, member: int, phase: int) -> int:
        return seeds.derive(self.settings.seed, seeds.Purpose.BATCH, self.generation, member, phase)

    def actor_parameters(self) -> np.ndarray:
        return self.search.mean

    def state(self) -> Tree:
        return {
            "counts": [self.generation, self.steps, self.latest_steps],
            "precision": self.precision,
            "search": self.search.state(),
            "critics": snapshot(self.td3.critic),
            "trained": self.trained,
            "replay": self.replay.state(),
        }

    def load(self, state: Tree) -> None:
        self.generation, self.steps, self.latest_steps = state["counts"]
        self.keep_precision(state["precision"])
        self.td3 = self._make_td3()
        self.search.load(state["search"])
        restore(self.td3.critic, state["critics"])
        self.trained = state["trained"]
        self.replay.load(state["replay"])


def _trained_members_metrics(returns: np.ndarray, trained: int, elites: int | None) -> Metrics:
    """Whether gradient steps help: the trained members' return, and their share of the elites."""
    ranking = np.argsort(-np.where(np.isfinite(returns), returns, -np.inf), kind="stable")
    best = ranking[: elites or len(returns) // 2]
    return {
        "trained_return_mean": float(returns[:trained].mean()),
        "trained_elite_share": float((best < trained).mean()),
    }
