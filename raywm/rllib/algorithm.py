"""The RLlib Algorithm around one of raywm's."""

import contextlib
import copy
import secrets
import warnings
from collections import deque
from typing import Any

import numpy as np
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.callbacks.utils import make_callback
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils import force_list
from ray.rllib.utils import metrics as keys
from ray.rllib.utils.metrics.metrics_logger import MetricsLogger
from ray.tune import PlacementGroupFactory

from raywm import seeds, upgrade
from raywm.algorithms.base import Iteration
from raywm.algorithms.off_policy.algorithm import Metrics, OffPolicy, require_finite
from raywm.data.episode import Episode
from raywm.distributed.tuning.runtime import ensure_ray
from raywm.errors import InputError
from raywm.models.torch_state import seeded
from raywm.policies.policy import Policy
from raywm.rllib import hosting
from raywm.rllib.config import PoolConfig
from raywm.rllib.environments import RunnerEnv, named_environment
from raywm.rllib.episodes import from_rllib, to_rllib
from raywm.rllib.module import ActorModule, module_spec
from raywm.rollouts.pool import one_thread
from raywm.rollouts.scoring import Arena
from raywm.schedules import Clock
from raywm.stored import Tree
from raywm.upgrade import rllib as older

STATE = "raywm"


class _FinishSetUp(RLlibCallback):
    """It is first among the callbacks, so that a user's `on_algorithm_init` finds the Algorithm whole."""

    def on_algorithm_init(self, *, algorithm: "PoolAlgorithm", **kwargs: Any) -> None:
        algorithm._finish_set_up()


class PoolAlgorithm(Algorithm):
    """`core` is the algorithm itself. Its rollouts run on raywm's pool, in place of RLlib's remote EnvRunners."""

    config: PoolConfig
    core: OffPolicy

    def __init__(self, config: Any = None, *, hosted: OffPolicy | None = None, **kwargs: Any) -> None:
        """`hosted` is an algorithm that is already built, on a pool that someone else closes."""
        ensure_ray()  # RLlib needs one even with no actors, and its own would listen on every interface.
        self._hosted = hosted
        self._closing = contextlib.ExitStack()
        self.clock = Clock()
        self.latest = Iteration()
        super().__init__(config, **kwargs)

    def _setup_logdir(self) -> None:
        """Outside a Tuner, RLlib would leave an empty folder in ~/ray_results."""
        if self._storage:
            super()._setup_logdir()

    def setup(self, config: PoolConfig) -> None:
        self._given = config if config.seed is not None else _with_seed(config, secrets.randbits(31))
        self._recent: deque[tuple[float, int]] = deque(maxlen=config.metrics_num_episodes_for_smoothing)
        self._runner_metrics = MetricsLogger()
        with self._closing:
            self.core = self._hosted or self._build()
            self.config = self._config_for_rllib()
            with warnings.catch_warnings():  # RLlib registers each environment class under one name.
                warnings.filterwarnings("ignore", ".*Overriding environment rllib")
                super().setup(self.config)
            self._closing = self._closing.pop_all()

    def _build(self) -> Any:
        config = self._given
        env = self._closing.enter_context(named_environment(config.env, config.env_config, self.env_creator))
        settings = config.experiment(env)
        host = self._closing.enter_context(hosting.own_host(type(self).__name__, settings))
        with one_thread():
            core = settings.build(host)
            core.start()
        return core

    def _config_for_rllib(self) -> PoolConfig:
        """RLlib's own set-up starts no actors, takes no GPU, and does not seed the global generators."""
        config = self._given.copy(copy_frozen=False)
        config.experimental(_validate_config=False)
        config.env_runners(num_env_runners=0, num_envs_per_env_runner=1)
        config.learners(num_gpus_per_learner=0)
        config.evaluation(evaluation_interval=None)
        config.debugging(seed=None)
        config.callbacks([_FinishSetUp, *force_list(config.callbacks_class)])
        config.rl_module(rl_module_spec=module_spec(self.core))
        config.env = RunnerEnv
        config.env_config = RunnerEnv.config_for(self.core.settings)
        return config

    def _finish_set_up(self) -> None:
        self.config = self._given
        self.learner_group.foreach_learner(lambda learner: setattr(learner, "learn", self._learn_from))
        self._publish()

    def training_step(self) -> None:
        self._require_published_weights()
        with one_thread():
            self.latest = self.core.iterate(self.clock)
        steps = self.latest.env_steps
        self.clock = Clock(self.clock.iterations + 1, self.clock.env_steps + steps)
        self._publish()
        if not self._hosted:  # A trial shows them itself.
            for warning in self.latest.warnings:
                warnings.warn(warning, stacklevel=1)

        episodes = self.core.finished
        self._recent.extend((float(episode.rewards.sum()), len(episode.rewards)) for episode in episodes)
        if self._watches_episodes():
            self._show(episodes, self._runner_metrics)
            self.metrics.aggregate([self._runner_metrics.reduce()], key=keys.ENV_RUNNER_RESULTS)
        counts = {keys.NUM_ENV_STEPS_SAMPLED: steps, keys.NUM_EPISODES: len(episodes)}
        self.metrics.log_dict(counts, key=keys.ENV_RUNNER_RESULTS, reduce="sum")
        lifetime = {keys.NUM_ENV_STEPS_SAMPLED_LIFETIME: steps, keys.NUM_EPISODES_LIFETIME: len(episodes)}
        self.metrics.log_dict(lifetime, key=keys.ENV_RUNNER_RESULTS, reduce="lifetime_sum")
        self.metrics.log_value("num_imagined_steps_lifetime", self.latest.imagined_steps, reduce="lifetime_sum")

    def step(self) -> Tree:
        result = super().step()
        returns, lengths = np.array(self._recent or [(np.nan, np.nan)]).T
        result[keys.ENV_RUNNER_RESULTS] |= _summary(returns, float(lengths.mean()))
        result.setdefault(keys.LEARNER_RESULTS, {}).setdefault(DEFAULT_MODULE_ID, {}).update(self.latest.metrics)
        return result

    def evaluate(self, parallel_train_future: Any = None) -> Tree:
        """The deterministic actor on the validation seeds."""
        self._require_published_weights()
        self._call_back("on_evaluate_start", self.metrics, algorithm=self)
        with one_thread():
            played = self.core.evaluate()
        assert played is not None
        summary = _summary(played.returns, self.core.validation_length)
        summary |= {keys.NUM_EPISODES: len(played.returns), keys.NUM_ENV_STEPS_SAMPLED: played.steps}
        if self._watches_episodes():
            episodes = self._record_validation()
            logged = MetricsLogger(root=True)
            self._show(episodes, logged)
            summary[keys.NUM_ENV_STEPS_SAMPLED] += sum(len(episode.rewards) for episode in episodes)
            summary = logged.compile() | summary
        result = {keys.ENV_RUNNER_RESULTS: summary, **played.metrics}
        self._call_back("on_evaluate_end", self.metrics, algorithm=self, evaluation_metrics=result)
        return result

    def _record_validation(self) -> list[Episode]:
        """A validation keeps only returns, so its episodes are played again, from the same seeds."""
        policy = self.core.policy()
        arena = Arena(self.core.described.validation_world, policy.network, policy.normaliser, record=True)
        with one_thread():
            return self.core.play_validation(arena, policy.parameters).result().episodes

    def export_policy(self) -> Policy:
        """The stand-alone policy, whose `save` writes the file that `raywm.load_policy` reads."""
        self._require_published_weights()
        return self.core.policy()

    def learn(self, episodes: list[Episode], rng: np.random.Generator) -> Metrics:
        """Train the core's critic and actor on these episodes alone."""
        raise NotImplementedError

    def _learn_from(self, episodes: list[SingleAgentEpisode]) -> Metrics:
        self._require_published_weights()
        if self.core.settings.algorithm != self.config.algorithm_name:
            raise InputError(f"this checkpoint holds {self.core.settings.algorithm}, which learns only in train().")
        own = [from_rllib(episode, self.core.described) for episode in episodes if len(episode)]
        if not any(len(self.core.layout.cut(episode)) for episode in own):
            raise InputError(f"hold no {self.core.layout.steps} finite steps in a row to learn from.", "episodes")
        key = (keys.LEARNER_RESULTS, "num_updates_lifetime")
        seed = seeds.derive(self.core.settings.seed, seeds.Purpose.BATCH, int(self.metrics.peek(key, default=0)), 0)
        self.metrics.log_value(key, 1, reduce="lifetime_sum")
        with one_thread(), seeded(seed, self.core.host.device):
            metrics = self.learn(own, np.random.default_rng(seed))
        self._publish()
        return require_finite(metrics)

    def _modules(self) -> list[ActorModule]:
        (held,) = self.learner_group.foreach_learner(lambda learner: learner.module[DEFAULT_MODULE_ID])
        return [held.get(), self.get_module()]

    def _publish(self) -> None:
        """Give RLlib's modules the present actor."""
        self._published = self.core.actor_parameters().astype(np.float32)
        for module in self._modules():
            module.set_state({"flat": self._published})

    def _require_published_weights(self) -> None:
        if all(np.array_equal(module.flat.numpy(), self._published, equal_nan=True) for module in self._modules()):
            return
        self._publish()
        raise InputError(
            "the module's weights were set, but they are a copy of the actor's, and have been put back. "
            "To go on from other weights, restore a whole checkpoint."
        )

    def _watches_episodes(self) -> bool:
        return any(
            getattr(self.config, f"callbacks_{name}")
            or any(getattr(type(each), name) is not getattr(RLlibCallback, name) for each in self.callbacks)
            for name in ("on_episode_end", "on_sample_end")
        )

    def _show(self, episodes: list[Episode], logger: MetricsLogger) -> None:
        """Call what an EnvRunner would have. The environments may be in other processes, so none is given."""
        samples = [to_rllib(episode, self.core.described) for episode in episodes]
        for episode in samples:
            self._call_back(
                "on_episode_end",
                logger,
                episode=episode,
                prev_episode_chunks=[],
                env_runner=self.env_runner,
                env=None,
                env_index=0,
                rl_module=self.get_module(),
            )
        self._call_back("on_sample_end", logger, env_runner=self.env_runner, samples=samples)

    def _call_back(self, name: str, logger: MetricsLogger, **arguments: Any) -> None:
        functions = getattr(self.config, f"callbacks_{name}")
        make_callback(name, self.callbacks, functions, kwargs={"metrics_logger": logger, **arguments})

    def get_state(self, components: Any = None, *, not_components: Any = None, **kwargs: Any) -> Tree:
        state = super().get_state(components, not_components=not_components, **kwargs)
        wanted = components is None or STATE in force_list(components)
        if wanted and STATE not in force_list(not_components):
            state[STATE] = {
                "core": copy.deepcopy(self.core.state()),
                "recent": list(self._recent),
                "seed": self.core.settings.seed,
                "clock": vars(self.clock),
            }
        return state

    def set_state(self, state: Tree) -> None:
        super().set_state(state)
        if STATE not in state:
            return
        steps = self.metrics.peek((keys.ENV_RUNNER_RESULTS, keys.NUM_ENV_STEPS_SAMPLED_LIFETIME), default=0)
        own = older.state(copy.deepcopy(state[STATE]), self.config.seed, self.iteration, int(steps))
        settings = self.core.settings
        with one_thread():
            if own["seed"] != settings.seed:  # A live episode is played again from its seed.
                self.config = _with_seed(self.config, own["seed"])
                self.core = settings.model_copy(update={"seed": own["seed"]}).build(self.core.host)
            self.core.load(upgrade.algorithm_state(own["core"], settings.dump()))
        self.clock = Clock(**own["clock"])
        self._recent = deque(own["recent"], self._recent.maxlen)
        self._publish()

    def cleanup(self) -> None:
        with self._closing:
            super().cleanup()

    @classmethod
    def default_resource_request(cls, config: Any) -> PlacementGroupFactory:
        given = config if isinstance(config, dict) else config.to_dict()
        config = cls.get_default_config().update_from_dict(given)
        config.validate()
        return hosting.resource_request(config.experiment(), config.placement_strategy)


def _with_seed(config: PoolConfig, seed: int) -> PoolConfig:
    config = config.copy(copy_frozen=False).debugging(seed=seed)
    config.freeze()
    return config


def _summary(returns: np.ndarray, mean_length: float) -> Tree:
    return {
        keys.EPISODE_RETURN_MEAN: float(returns.mean()),
        keys.EPISODE_RETURN_MIN: float(returns.min()),
        keys.EPISODE_RETURN_MAX: float(returns.max()),
        keys.EPISODE_LEN_MEAN: mean_length,
    }
