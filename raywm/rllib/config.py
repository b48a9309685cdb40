"""An AlgorithmConfig whose settings are an experiment's, and which refuses what it would not honour."""

from typing import Any, ClassVar, Self

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.utils import force_list

from raywm.algorithms.experiment import Experiment
from raywm.algorithms.off_policy.settings import OffPolicyExperiment
from raywm.errors import InputError, nearest
from raywm.rllib.module import ActorHolder, ActorModule
from raywm.settings import Settings
from raywm.stored import Tree

CALLBACKS = (
    *("on_algorithm_init", "on_train_result", "on_episode_end"),
    *("on_evaluate_start", "on_evaluate_end", "on_checkpoint_loaded"),
)
HONOURED = {
    *("env", "env_config", "seed", "num_env_runners", "num_gpus_per_learner", "placement_strategy", "callbacks"),
    *("evaluation_interval", "evaluation_duration", "metrics_num_episodes_for_smoothing", "log_level", "log_sys_usage"),
    *("min_time_s_per_iteration", "min_sample_timesteps_per_iteration"),
    *(f"callbacks_{name}" for name in CALLBACKS),
}
_SET_BY_RLLIB = {
    "_rl_module_spec",
    "simple_optimizer",
    "worker_index",
    "_is_atari",
    "_per_module_overrides",
    "_prior_exploration_config",
}
_INSTEAD = {
    "lr": "actor_lr and critic_lr",
    "train_batch_size": "batch_size",
    "train_batch_size_per_learner": "batch_size",
    "model": "policy and critic",
    "model_config": "policy and critic",
    "replay_buffer_config": "replay_size",
    "evaluation_num_env_runners": "num_env_runners, whose actors also evaluate",
}
_ENV_OPTIONS = ("wrappers", "max_steps", "terminated", "lockstep", "simulator")
_RENAMED = {
    "workers": "num_env_runners",
    "eval.episodes": "evaluation_duration",
    "resources.gpus": "num_gpus_per_learner",
}


class PoolConfig(AlgorithmConfig):
    """Each of the experiment's own settings is an attribute, so Tune can search over it."""

    experiment_class: ClassVar[type[OffPolicyExperiment]]
    algorithm_name: ClassVar[str]
    stochastic_actor: ClassVar[bool] = False

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class)
        self.normalize_actions = False  # the module gives actions in the environment's own units
        self.log_sys_usage = False
        self.env_options: Tree = {}
        self.resource_options: Tree = {}
        for name in self.setting_names():
            default = self.experiment_class.model_fields[name].default
            setattr(self, name, default.dump() if isinstance(default, Settings) else default)

    @classmethod
    def setting_names(cls) -> list[str]:
        return [
            *(name for name in cls.experiment_class.model_fields if name not in Experiment.model_fields),
            "inference",
        ]

    def training(self, **settings: Any) -> Self:
        """A dict changes only the keys of its group that it names."""
        if "train_batch_size_per_learner" in settings:
            settings["batch_size"] = settings.pop("train_batch_size_per_learner")
        # RLlib itself passes these two when it copies a config; `validate` refuses a change to them.
        super().training(**{name: settings.pop(name) for name in ("model", "optimizer") if name in settings})
        for name, value in settings.items():
            if name not in self.setting_names():
                raise self._refusal(name)
            before = getattr(self, name)
            setattr(self, name, before | value if isinstance(before, dict) and isinstance(value, dict) else value)
        return self

    def environment(self, *arguments: Any, **options: Any) -> Self:
        """Also takes an experiment's `wrappers`, `max_steps`, `terminated`, `lockstep` and `simulator`."""
        self.env_options = self.env_options | {name: options.pop(name) for name in _ENV_OPTIONS if name in options}
        return super().environment(*arguments, **options)

    def resources(self, **options: Any) -> Self:
        """Also takes an experiment's `threads`, `model_servers`, `deadline`, `worker_memory_mb` and `wait`."""
        own = ("threads", "model_servers", "deadline", "worker_memory_mb", "wait")
        self.resource_options = self.resource_options | {name: options.pop(name) for name in own if name in options}
        return super().resources(**options)

    def experiment(self, env: Tree | None = None) -> OffPolicyExperiment:
        """These settings as an experiment. Until `env` names the environment, a placeholder does."""
        document = {
            "algorithm": self.algorithm_name,
            "env": (env or {"id": "unnamed"}) | self.env_options,
            "stop": {"iterations": 2**62},  # the caller decides
            "seed": 0 if self.seed is None else self.seed,
            "workers": self.num_env_runners,
            "eval": {"episodes": self.evaluation_duration},
            "resources": self.resource_options | {"gpus": self.num_gpus_per_learner},
        }
        try:
            return self.experiment_class.parse(document | {name: getattr(self, name) for name in self.setting_names()})
        except InputError as error:
            raise InputError(error.message, _RENAMED.get(error.key or "", error.key)) from None

    def validate(self) -> None:
        if self.in_evaluation:  # RLlib's own altered copy, which nothing here runs on
            return
        if self.env is None:
            raise InputError("is required. Call environment() with an id, a class or a registered name.", "env")
        free = HONOURED | _SET_BY_RLLIB | {"env_options", "resource_options", *self.setting_names()}
        defaults = type(self)().to_dict()
        for name, value in self.to_dict().items():
            if name in free or name.startswith("__"):
                continue
            if name not in defaults or _plain(value) != _plain(defaults[name]):
                raise self._refusal(name.lstrip("_"))
        for kind in force_list(self.callbacks_class):
            for name in (name for name in vars(RLlibCallback) if name.startswith("on_") and name not in CALLBACKS):
                if isinstance(kind, type) and getattr(kind, name, None) is not getattr(RLlibCallback, name):
                    raise InputError(f"{name} would never be called. These are: {', '.join(CALLBACKS)}.", "callbacks")
        self.experiment()

    def _refusal(self, name: str) -> InputError:
        known = AlgorithmConfig().to_dict()
        if name in _INSTEAD or name in known or f"_{name}" in known:
            instead = f"Use {_INSTEAD[name]}." if name in _INSTEAD else "Leave it at its default."
            return InputError(f"is an RLlib option that {self.algorithm_name} does not honour. {instead}", name)
        return InputError(f"unknown setting. {nearest(name, self.setting_names())}", name)

    def get_state(self) -> Tree:
        # RLlib drops every value of -1, its mark for a deprecated option, and that is a common target entropy.
        return super().get_state() | {name: getattr(self, name) for name in self.setting_names()}

    @classmethod
    def from_state(cls, state: Tree) -> Self:
        config = super().from_state(state)
        del vars(config)["class"]  # which RLlib leaves behind as if it were a setting
        return config

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        return RLModuleSpec(module_class=ActorModule)

    def get_default_learner_class(self) -> type[ActorHolder]:
        return ActorHolder


def _plain(value: Any) -> Any:
    """Tune and checkpoints may turn a tuple into a list."""
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    return [_plain(each) for each in value] if isinstance(value, list | tuple) else value
