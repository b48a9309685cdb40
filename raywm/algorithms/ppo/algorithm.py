"""`algorithm: ppo`."""

import time
from dataclasses import replace

import numpy as np

from raywm import seeds
from raywm.algorithms.base import Algorithm, Evaluation, Host, Iteration
from raywm.algorithms.curriculum import StagedStreams
from raywm.algorithms.ppo import losses
from raywm.algorithms.ppo.actor import Explorer, Sight
from raywm.algorithms.ppo.learner import PPOLearner, Steps
from raywm.algorithms.ppo.settings import PPOExperiment
from raywm.errors import RunError
from raywm.infos import mean_info
from raywm.models.torch_state import threads
from raywm.policies.choice import ChoiceRule
from raywm.policies.normaliser import Normaliser
from raywm.policies.policy import Policy
from raywm.rollouts.pool import Future
from raywm.rollouts.scoring import Arena
from raywm.rollouts.streams import PendingSegment, Segment
from raywm.schedules import length_at
from raywm.stored import Tree


class PPO(Algorithm):
    settings: PPOExperiment

    def __init__(self, settings: PPOExperiment, host: Host) -> None:
        super().__init__(settings, host)
        self._chooser = settings.chooser()
        self._whole_network = settings.critic_network()
        rng = seeds.rng(settings.seed, seeds.Purpose.INIT)
        actions = self.described.actions
        self.learner = PPOLearner(settings, actions, settings.actor_network(), self._whole_network, rng, host.device)
        empty = self._whole_network.for_images(Normaliser.empty(self.described.inputs))
        self._sight = Sight(empty if settings.policy.normalise else None, settings.actor_columns())
        self._masked = False  # Whether a segment has had a mask.
        self._streams = StagedStreams(
            settings.env,
            settings.integrated_world(self.described),
            settings.envs,
            settings.seed,
            self.pool,
            settings.resources.deadline,
            settings.block,
            self._chooser,
            staggered=True,
        )
        # Under a lag, the next segment's actor is fixed an iteration ahead, and plays while the learner works.
        self._next_actor: Explorer | None = None
        self._step_limit: int | None = None
        self._playing: PendingSegment | None = None

    def start(self) -> None:
        if saved := self.settings.starting_policy(self.host.store):
            self.learner.start_from(saved.parameters)
            self._sight = self._sight.with_actors(saved.normaliser)
            self._masked = bool(saved.choice.info_mask)

    def step(self) -> Iteration:
        actor = self._next_actor or self._plan_segment()
        began = time.perf_counter()
        segment = (self._playing or self._play(actor)).result()
        waited = time.perf_counter() - began
        self._playing = None
        self._take_in(segment)
        metrics = self._streams.metrics()
        if self.settings.lag:
            self._next_actor = self._plan_segment()
            self._playing = self._play(self._next_actor)

        began = time.perf_counter()
        settings = self.settings
        rng = seeds.rng(settings.seed, seeds.Purpose.BATCH, self.clock.iterations)
        with threads(settings.resources.threads or 1):
            steps = self._steps_of(segment, actor.sight)
            metrics |= self.learner.learn(
                steps,
                actor,
                self.clock,
                rng,
                number=self.clock.iterations,
                is_stale=settings.lag > 0,
                is_warm=settings.starts_from_policy,
            )
        metrics |= {"seconds_rollouts": waited, "seconds_learning": time.perf_counter() - began}
        metrics["replayed_steps"] = segment.replayed_steps
        episodes = [episode for episode in segment.finished if episode.is_whole]
        if not episodes:
            return Iteration(segment.env_steps, metrics=metrics)
        metrics["episode_length"] = float(np.mean([episode.length for episode in episodes]))
        metrics |= mean_info([episode.info for episode in episodes], "train_info_")
        returns = np.array([episode.total for episode in episodes])
        return Iteration(segment.env_steps, returns=returns, metrics=metrics)

    def _steps_of(self, segment: Segment, sight: Sight) -> Steps:
        settings = self.settings
        whole = sight.whole(segment.observations)  # [T + 1, N, O]
        values = self.learner.values(whole)
        next_values = values[1:].copy()
        next_values[segment.ended] = self.learner.values(sight.whole(segment.last_observations))
        rewards = segment.rewards - settings.survival_bonus
        usable = segment.valid & np.isfinite(rewards)
        if not usable.any():
            raise RunError("Every step gave NaN or infinity. Check the environment's rewards and observations.")
        carried = (segment.ages[1:] > 0) & usable[1:] & ~segment.ended[:-1]
        advantages = losses.advantages(
            rewards, values[:-1], next_values, segment.terminated, carried, settings.gamma, settings.gae_lambda
        )
        parts = (whole[:-1], segment.actions, segment.notes["outputs"], advantages, values[:-1], segment.allowed)
        return Steps(*(None if part is None else part[usable] for part in parts))  # type: ignore[arg-type]

    def _explorer(self) -> Explorer:
        return self.learner.explorer(self._sight, self._chooser)

    def _plan_segment(self) -> Explorer:
        """Settle all that the next segment takes from the clock, so that a resume plays the same one."""
        self._streams.follow(self.clock)
        cut = self.settings.train_steps
        self._step_limit = length_at(cut, self.clock) if cut else None
        return self._explorer()

    def _play(self, actor: Explorer) -> PendingSegment:
        return self._streams.advance(actor, self.settings.segment_steps, self._step_limit)

    def _take_in(self, segment: Segment) -> None:
        self._masked |= segment.allowed is not None
        if self._sight.normaliser:
            merged = self._sight.normaliser.merge(Normaliser.of(segment.observations[:-1][segment.valid]))
            self._sight = replace(self._sight, normaliser=self._whole_network.for_images(merged))

    def finish(self) -> int:
        playing, self._playing = self._playing, None
        return self.settings.envs * self.settings.segment_steps if playing else 0

    def policy(self) -> Policy:
        """Without noise: the means, and the likeliest discrete actions unless `policy.sample` is set."""
        chooser = self._chooser
        rule = chooser.rule if chooser else ChoiceRule()
        if chooser and self._masked and chooser.mask_columns is None:
            rule = replace(rule, info_mask=chooser.info_key)
        network = self.learner.network
        policy = self.make_policy(network, self.learner.averaged, self._sight.actors_normaliser(), choice=rule)
        return replace(policy, observation_space=network.observation_space)

    def start_evaluation(self) -> Future[Evaluation]:
        arena = Arena(self.described.validation_world, self.learner.network, self._sight, chooser=self._chooser)  # type: ignore[arg-type]
        return self.start_validating(arena, self.learner.averaged)

    def state(self) -> Tree:
        ahead = self._next_actor
        return {
            "learner": self.learner.state(),
            "normaliser": self._sight.normaliser and self._sight.normaliser.arrays(),
            "masked": self._masked,
            "streams": self._streams.state(),
            "step_limit": self._step_limit,
            "next_actor": ahead and {"parameters": ahead.parameters, "log_std": ahead.log_std},
        }

    def load(self, state: Tree) -> None:
        self.learner.load(state["learner"])
        self._sight = replace(self._sight, normaliser=state["normaliser"] and Normaliser(**state["normaliser"]))
        self._masked = state["masked"]
        self._streams.load(state["streams"])
        self._step_limit = state["step_limit"]
        self._next_actor = state["next_actor"] and replace(self._explorer(), **state["next_actor"])
        self._playing = None
