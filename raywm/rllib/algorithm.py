"""The RLlib Algorithm around one of raywm's."""

import contextlib
import copy
import tempfile
import warnings
from collections import deque
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import ray
import torch
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.callbacks.utils import make_callback
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils import force_list
from ray.rllib.utils.metrics import (
    ENV_RUNNER_RESULTS,
    EPISODE_LEN_MEAN,
    EPISODE_RETURN_MAX,
    EPISODE_RETURN_MEAN,
    EPISODE_RETURN_MIN,
    LEARNER_RESULTS,
    NUM_ENV_STEPS_SAMPLED,
    NUM_ENV_STEPS_SAMPLED_LIFETIME,
    NUM_EPISODES,
    NUM_EPISODES_LIFETIME,
)
from ray.tune import PlacementGroupFactory

from raywm import upgrade
from raywm.algorithms.base import Host, Iteration
from raywm.algorithms.off_policy.algorithm import OffPolicy
from raywm.algorithms.off_policy.settings import OffPolicyExperiment
from raywm.algorithms.registry import IDLE_RULE, ignores_rule
from raywm.data.episode import Episode
from raywm.data.store import Store
from raywm.distributed.actors.placement import HEAD, Capacity, Layout, current_capacity, lay_out
from raywm.distributed.actors.pool import RayPool
from raywm.errors import InputError
from raywm.policies.policy import Policy
from raywm.rllib.config import PoolConfig
from raywm.rllib.environments import SpacesOnly, name_environment
from raywm.rllib.module import module_spec
from raywm.rollouts.pool import LocalPool, Pool, one_thread
from raywm.schedules import Clock
from raywm.stored import Tree
from raywm.user_code import Code
from raywm.worlds.real import instances
from raywm.worlds.real.make import FACTORIES

STATE = "raywm"


def _layout(settings: OffPolicyExperiment) -> Layout:
    """The learner is the Algorithm's own process, wherever that was placed."""
    capacity = current_capacity() if ray.is_initialized() else Capacity(10**6, 10**6, 0)
    try:
        layout = lay_out(settings, 1, capacity, 1)
    except InputError as error:
        key = "num_env_runners" if error.key == "workers" else "num_gpus_per_learner"
        raise InputError(f"{error.message.partition('. ')[0]}. Lower it.", key) from None
    return replace(layout, remote_learner=False)


def _summary(returns: np.ndarray) -> Tree:
    names = {EPISODE_RETURN_MEAN: np.mean, EPISODE_RETURN_MIN: np.min, EPISODE_RETURN_MAX: np.max}
    return {name: float(reduce(returns)) for name, reduce in names.items()}  # type: ignore[operator]


class PoolAlgorithm(Algorithm):
    """`core` is the algorithm itself. Its rollouts run on raywm's pool, in place of RLlib's EnvRunners."""

    config: PoolConfig
    core: OffPolicy

    def __init__(self, config: Any = None, *, hosted: OffPolicy | None = None, **kwargs: Any) -> None:
        """`hosted` is an algorithm that is already built, on a pool that someone else closes."""
        self._hosted, self._closing = hosted, contextlib.ExitStack()
        super().__init__(config, **kwargs)

    def setup(self, config: PoolConfig) -> None:
        with self._closing:
            self.core = self._hosted or self._build(config)
            self.clock = Clock()
            self.latest = Iteration()
            self._recent: deque[tuple[float, int]] = deque(maxlen=config.metrics_num_episodes_for_smoothing)
            # RLlib gets no actors, no GPU and no environment, and does not seed the global generators.
            given, self.config = self.config, config.copy(copy_frozen=False)
            bare = {"num_env_runners": 0, "num_gpus_per_learner": 0, "evaluation_interval": None, "seed": None}
            self.config.update_from_dict(bare | {"inference": "auto", "resource_options": {}})
            self.config.env, self.config.env_config = SpacesOnly, SpacesOnly.config_for(self.core.described)
            self.config.callbacks_class, self.config.callbacks_on_algorithm_init = (
                self.get_default_config().callbacks_class,
                None,
            )
            self.config.rl_module(rl_module_spec=module_spec(self.core.settings, config.stochastic_actor))
            with warnings.catch_warnings():  # RLlib registers each environment class under one name
                warnings.filterwarnings("ignore", ".*Overriding environment rllib")
                super().setup(self.config)
            self.config, self.callbacks = given, [kind() for kind in force_list(given.callbacks_class)]
            self.publish()
            self._call_back("on_algorithm_init", algorithm=self)
            self._closing = self._closing.pop_all()

    def _build(self, config: PoolConfig) -> OffPolicy:
        env = name_environment(config.env, config.env_config, self.env_creator)
        self._closing.callback(FACTORIES.pop, env["id"], None)
        self._closing.callback(instances.close_all)
        settings = config.experiment(env)
        described = settings.describe()
        settings.size(described)
        settings.check_inputs(described)
        if ignores_rule(settings):
            warnings.warn(f"terminated {IDLE_RULE}", stacklevel=1)
        pool: Pool = LocalPool(settings.resources.deadline)
        if settings.workers or settings.resources.gpus:
            if not ray.is_initialized():
                ray.init()
            layout = _layout(settings)
        if settings.workers:
            group = ray.util.get_current_placement_group()
            pool = RayPool(type(self).__name__, layout, settings.resources, Code(), group)
        self._closing.callback(pool.close)
        store = Store(Path(self._closing.enter_context(tempfile.TemporaryDirectory(prefix="raywm-"))))
        device = "cuda" if settings.resources.gpus and torch.cuda.is_available() else "cpu"
        with one_thread():
            core = settings.build(Host(pool, store, device))
            core.start()
        assert isinstance(core, OffPolicy)
        return core

    def training_step(self) -> None:
        with one_thread():
            self.latest = self.core.iterate(self.clock)
        self.clock = Clock(self.clock.iterations + 1, self.clock.env_steps + self.latest.env_steps)
        self.publish()
        for episode in self.core.finished:
            self._recent.append((float(episode.rewards.sum()), len(episode.rewards)))
            self._episode_ended(episode)
        steps, episodes = self.latest.env_steps, len(self.core.finished)
        self.metrics.log_dict(
            {NUM_ENV_STEPS_SAMPLED: steps, NUM_EPISODES: episodes}, key=ENV_RUNNER_RESULTS, reduce="sum"
        )
        lifetime = {NUM_ENV_STEPS_SAMPLED_LIFETIME: steps, NUM_EPISODES_LIFETIME: episodes}
        self.metrics.log_dict(lifetime, key=ENV_RUNNER_RESULTS, reduce="lifetime_sum")
        self.metrics.log_value("num_imagined_steps_lifetime", self.latest.imagined_steps, reduce="lifetime_sum")

    def step(self) -> Tree:
        result = super().step()
        returns, lengths = np.array(self._recent or [(np.nan, np.nan)]).T
        result[ENV_RUNNER_RESULTS] |= _summary(returns) | {EPISODE_LEN_MEAN: float(lengths.mean())}
        result.setdefault(LEARNER_RESULTS, {}).setdefault(DEFAULT_MODULE_ID, {}).update(self.latest.metrics)
        return result

    def evaluate(self, parallel_train_future: Any = None) -> Tree:
        """The deterministic actor on the validation seeds."""
        self._call_back("on_evaluate_start", algorithm=self)
        with one_thread():
            played = self.core.evaluate()
        assert played is not None
        counts = {NUM_EPISODES: len(played.returns), NUM_ENV_STEPS_SAMPLED: played.steps}
        length = {EPISODE_LEN_MEAN: self.core.validation_length}
        result = {ENV_RUNNER_RESULTS: _summary(played.returns) | counts | length, **played.metrics}
        self._call_back("on_evaluate_end", algorithm=self, evaluation_metrics=result)
        return result

    def export_policy(self) -> Policy:
        """The stand-alone policy, whose `save` writes the file that `raywm.load_policy` reads."""
        policy = self.core.policy()
        assert policy is not None
        return policy

    def publish(self) -> None:
        """Give RLlib's modules the present actor."""
        state = {"flat": self.core.actor_parameters()}
        self.learner_group.foreach_learner(lambda learner: learner.module[DEFAULT_MODULE_ID].set_state(state))
        self.get_module().set_state(state)

    def _call_back(self, name: str, **arguments: Any) -> None:
        functions = getattr(self.config, f"callbacks_{name}")
        make_callback(name, self.callbacks, functions, kwargs={"metrics_logger": self.metrics, **arguments})

    def _episode_ended(self, episode: Episode) -> None:
        if self._hosted:  # which has no callbacks
            return
        described, shape = self.core.described, self.get_module().observation_space.shape
        shown = SingleAgentEpisode(
            observations=list(episode.observations.reshape(-1, *shape)),
            actions=list(described.actions.box(episode.actions).reshape(-1, *described.action_space.shape or ())),
            rewards=episode.rewards.tolist(),
            terminated=episode.terminated,
            truncated=not episode.terminated,
            len_lookback_buffer=0,
        )
        self._call_back(
            "on_episode_end",
            episode=shown,
            prev_episode_chunks=[],
            env_runner=self.env_runner,
            env=None,
            env_index=0,
            rl_module=self.get_module(),
        )

    def get_state(self, components: Any = None, *, not_components: Any = None, **kwargs: Any) -> Tree:
        state = super().get_state(components, not_components=not_components, **kwargs)
        if (components is None or STATE in force_list(components)) and STATE not in force_list(not_components):
            state[STATE] = {"core": copy.deepcopy(self.core.state()), "recent": list(self._recent)}
        return state

    def set_state(self, state: Tree) -> None:
        super().set_state(state)
        if STATE in state:
            with one_thread():
                self.core.load(upgrade.algorithm_state(state[STATE]["core"], self.core.settings.dump()))
            steps = self.metrics.peek((ENV_RUNNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME), default=0)
            self.clock = Clock(self.iteration, int(steps))
            self._recent = deque(state[STATE]["recent"], self._recent.maxlen)
            self.publish()

    def cleanup(self) -> None:
        with self._closing:
            super().cleanup()

    @classmethod
    def default_resource_request(cls, config: Any) -> PlacementGroupFactory:
        config = cls.get_default_config().update_from_dict(config if isinstance(config, dict) else config.to_dict())
        config.validate()
        settings = config.experiment()
        driver, *others = _layout(settings).bundles()
        if not settings.workers:
            driver["CPU"] = settings.resources.threads or 1
        if driver.keys() != {HEAD}:  # it need not be on the head, which may have no CPU or GPU to give
            del driver[HEAD]
        return PlacementGroupFactory([driver, *others], strategy=config.placement_strategy)
