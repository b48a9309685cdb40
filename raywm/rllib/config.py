"""An AlgorithmConfig whose settings are an experiment's."""

import copy
from typing import Any, ClassVar, Self, get_args

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from raywm.algorithms.base import Host
from raywm.algorithms.experiment import Experiment
from raywm.algorithms.off_policy.settings import OffPolicyExperiment
from raywm.algorithms.registry import parse_experiment
from raywm.errors import InputError
from raywm.rllib import options
from raywm.rllib.adapter import RLlibAdapter
from raywm.rllib.learner import CoreLearner
from raywm.rllib.module import ActorModule
from raywm.schedules import Schedule
from raywm.settings import Settings
from raywm.stored import Tree
from raywm.upgrade import learners as older_settings
from raywm.upgrade import rllib as older

_ENV_OPTIONS = ("wrappers", "max_steps", "terminated", "lockstep", "simulator")
_RESOURCE_OPTIONS = ("threads", "model_servers", "deadline", "worker_memory_mb", "wait")
_RLLIB_NAMES = {
    "workers": "num_env_runners",
    "eval.episodes": "evaluation_duration",
    "resources.gpus": "num_gpus_per_learner",
    "env.kwargs": "env_config",
}


def rllib_name(key: str | None) -> str | None:
    """What a user of RLlib calls the setting that an error names."""
    return _RLLIB_NAMES.get(key or "", key)


class PoolConfig(AlgorithmConfig):
    """Each of the experiment's own settings is an attribute, so Tune can search over it."""

    experiment_class: ClassVar[type[OffPolicyExperiment]]
    algorithm_name: ClassVar[str]

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class)
        for name, value in options.DEFAULTS.items():
            setattr(self, name, copy.deepcopy(value))
        self.env_options: Tree = {}
        self.resource_options: Tree = {}
        self._recorded: Tree = {}  # A checkpoint's settings, if they are now those of another algorithm.
        if "envs" in self.setting_names():
            self.num_envs_per_env_runner = None  # `envs` decides.
        for name in self.setting_names():
            default = self.experiment_class.model_fields[name].get_default(call_default_factory=True)
            setattr(self, name, default.dump() if isinstance(default, Settings) else default)

    @classmethod
    def setting_names(cls) -> list[str]:
        own = [name for name in cls.experiment_class.model_fields if name not in Experiment.model_fields]
        return [*own, "inference"]

    @property
    def train_batch_size_per_learner(self) -> int:
        return self.batch_size

    @train_batch_size_per_learner.setter
    def train_batch_size_per_learner(self, size: int) -> None:
        self.batch_size = size

    def training(self, **settings: Any) -> Self:
        """A dict changes only the keys of its group that it names."""
        for name, value in settings.items():
            if name in ("model", "optimizer"):  # RLlib itself passes these when it copies a config.
                super().training(**{name: value})
            elif name == "train_batch_size_per_learner":
                self.batch_size = value
            elif name not in self.setting_names():
                raise self._refusal(name)
            elif isinstance(value, dict) and _group(self.experiment_class, name):
                setattr(self, name, getattr(self, name) | value)
            else:
                setattr(self, name, value)
        return self

    def environment(self, *arguments: Any, **given: Any) -> Self:
        """Also takes an experiment's `wrappers`, `max_steps`, `terminated`, `lockstep` and `simulator`."""
        self.env_options = self.env_options | {name: given.pop(name) for name in _ENV_OPTIONS if name in given}
        return super().environment(*arguments, **given)

    def resources(self, **given: Any) -> Self:
        """Also takes an experiment's `threads`, `model_servers`, `deadline`, `worker_memory_mb` and `wait`."""
        own = {name: given.pop(name) for name in _RESOURCE_OPTIONS if name in given}
        self.resource_options = self.resource_options | own
        return super().resources(**given)

    def experiment(self, env: Tree | None = None) -> OffPolicyExperiment:
        """These settings as an experiment. Until `env` names the environment, a placeholder does."""
        own = self._recorded or {name: getattr(self, name) for name in self.setting_names()}
        document = {
            "algorithm": self.algorithm_name,
            **_with_schedules(self.experiment_class, copy.deepcopy(own)),
            "env": (env or {"id": "unnamed"}) | self.env_options,
            "stop": {"iterations": 2**62},  # The caller decides.
            "seed": self.seed or 0,  # An Algorithm draws one first, if there is none.
            "workers": self.num_env_runners,
            "eval": {"episodes": self.evaluation_duration},
            "resources": self.resource_options | {"gpus": self.num_gpus_per_learner},
        }
        if "envs" in own and self.num_envs_per_env_runner is not None:
            document["envs"] = self._count_envs(own["envs"])
        older_settings.settings(document)
        try:
            settings = parse_experiment(document)
        except InputError as error:
            raise InputError(error.message, rllib_name(error.key)) from None
        if settings.workers == "auto":
            raise InputError("must be a number.", "num_env_runners")
        assert isinstance(settings, OffPolicyExperiment)
        if settings.policy.init or settings.policy.squash != "tanh":
            raise InputError("`init` and `squash` are for raywm launch. Here, restore a checkpoint.", "policy")
        return settings

    def _count_envs(self, envs: int | str) -> int:
        if not isinstance(self.num_envs_per_env_runner, int) or not isinstance(self.num_env_runners, int):
            raise InputError("must be a whole number, as must num_env_runners.", "num_envs_per_env_runner")
        total = self.num_envs_per_env_runner * max(1, self.num_env_runners)
        if envs not in ("auto", total):
            raise InputError(f"makes {total} live episodes, and envs is {envs}. Give one.", "num_envs_per_env_runner")
        return total

    def validate(self) -> None:
        if not self._validate_config:
            return
        if self.env is None:
            raise InputError("is required. Call environment() with an id, a class or a registered name.", "env")
        own = {"env_options", "resource_options", "_recorded", *self.setting_names()}
        if "envs" in own:
            own.add("num_envs_per_env_runner")
        if name := options.first_unhonoured(self.to_dict(), type(self)().to_dict(), own):
            raise self._refusal(name)
        options.check_callbacks(self.callbacks_class)
        self.experiment()

    def _refusal(self, name: str) -> InputError:
        return options.refusal(name, self.algorithm_name, self.setting_names())

    def adapt(self, settings: OffPolicyExperiment, host: Host) -> RLlibAdapter:
        """The algorithm of a trial of `raywm launch`."""
        return RLlibAdapter(settings, host, self)

    def get_state(self) -> Tree:
        # RLlib drops every value of -1, its mark for a deprecated option, and that is a common target entropy.
        return super().get_state() | {name: getattr(self, name) for name in self.setting_names()}

    @classmethod
    def from_state(cls, state: Tree) -> Self:
        kind = state["class"]
        rllib_options = {"class", *vars(kind()), *vars(AlgorithmConfig())} - set(kind.setting_names())
        config = super().from_state(older.config(state, kind.algorithm_name, rllib_options))
        del vars(config)["class"]  # RLlib leaves it behind as if it were a setting.
        return config

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        return RLModuleSpec(module_class=ActorModule)

    def get_default_learner_class(self) -> type[CoreLearner]:
        return CoreLearner


def _group(kind: type[Settings], name: str) -> type[Settings] | None:
    """The class of the settings under this name, if it is a group of them."""
    annotation = kind.model_fields[name].annotation
    return annotation if isinstance(annotation, type) and issubclass(annotation, Settings) else None


def _with_schedules(kind: type[Settings], values: Tree) -> Tree:
    """RLlib writes a schedule as `[[real steps, value], ...]`."""
    for name in values.keys() & kind.model_fields.keys():
        value = values[name]
        has_points = isinstance(value, list | tuple) and all(isinstance(point, list | tuple) for point in value)
        if has_points and Schedule in get_args(kind.model_fields[name].annotation):
            values[name] = {"env_steps": value}
        elif isinstance(value, dict) and (group := _group(kind, name)):
            _with_schedules(group, value)
    return values
