"""One rule for all of RLlib's options: each is honoured with RLlib's meaning, or may not leave its default."""

import inspect
from typing import Any

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.utils import force_list

from raywm.errors import InputError, nearest

CALLBACKS = (
    "on_algorithm_init",
    "on_episode_end",
    "on_sample_end",
    "on_train_result",
    "on_evaluate_start",
    "on_evaluate_end",
    "on_checkpoint_loaded",
)
# By the method of AlgorithmConfig that takes them.
HONOURED = {
    "environment": ("env", "env_config"),
    "env_runners": ("num_env_runners",),
    "learners": ("num_gpus_per_learner",),
    "resources": ("placement_strategy",),
    "evaluation": ("evaluation_interval", "evaluation_duration"),
    "debugging": ("seed", "log_level", "log_sys_usage"),
    "reporting": (
        "metrics_num_episodes_for_smoothing",
        "min_time_s_per_iteration",
        "min_sample_timesteps_per_iteration",
    ),
    "callbacks": CALLBACKS,
}
# The defaults that differ from RLlib's, so that they too say what happens.
DEFAULTS = {
    "seed": 0,
    "lr": None,
    "train_batch_size": None,
    "rollout_fragment_length": "auto",
    "normalize_actions": False,  # The module gives actions in the environment's own units.
    "evaluation_config": {"explore": False},
    "log_sys_usage": False,
}
_SET_BY_RLLIB = {"simple_optimizer", "worker_index", "_is_atari", "_per_module_overrides", "_prior_exploration_config"}
_FREE = {
    *(name for names in HONOURED.values() for name in names),
    *(f"callbacks_{name}" for name in CALLBACKS),
    "callbacks",
    *_SET_BY_RLLIB,
}
# The settings of `training` that do an option's job, where the algorithm has them.
_COUNTERPARTS = {
    "lr": ("actor_lr", "critic_lr"),
    "grad_clip": ("actor_grad_clip",),
    "train_batch_size": ("batch_size",),
    "minibatch_size": ("batch_size",),
    "model": ("policy", "critic"),
    "model_config": ("policy", "critic"),
    "rl_module_spec": ("policy", "critic"),
    "replay_buffer_config": ("replay_size",),
    "num_steps_sampled_before_learning_starts": ("random_steps",),
}
_ADVICE = {
    "num_envs_per_env_runner": "Each member of the population plays one episode. Use search and num_env_runners.",
    "num_learners": "The learner is the Algorithm's own process. Use resources(threads=...) or num_gpus_per_learner.",
    "num_gpus": "Use num_gpus_per_learner.",
    "num_gpus_per_env_runner": "Use num_gpus_per_learner.",
    "num_cpus_per_learner": "Use resources(threads=...).",
    "num_cpus_for_main_process": "Use resources(threads=...).",
    "evaluation_num_env_runners": "Use num_env_runners, whose actors also evaluate.",
}


def first_unhonoured(given: dict[str, Any], defaults: dict[str, Any], own: set[str]) -> str | None:
    """The name of an option that is unknown, or was changed in vain."""
    for name, value in given.items():
        if name in _FREE or name in own or name.startswith("__"):
            continue
        if name not in defaults or _plain(value) != _plain(defaults[name]):
            return name.lstrip("_").removeprefix("callbacks_")
    return None


def refusal(name: str, algorithm: str, settings: list[str]) -> InputError:
    """It names the option and what to use."""
    honoured = [each for names in HONOURED.values() for each in names]
    if name in honoured:
        method = next(method for method, names in HONOURED.items() if name in names)
        return InputError(f"is in the wrong place. Give it to {method}().", name)
    known = {option.lstrip("_").removeprefix("callbacks_") for option in AlgorithmConfig().to_dict()}
    if name not in known and name not in _COUNTERPARTS:
        return InputError(f"unknown setting. {nearest(name, [*settings, *honoured])}".strip(), name)
    return InputError(f"is an RLlib option that {algorithm} does not honour. {_advice(name, settings)}", name)


def _advice(name: str, settings: list[str]) -> str:
    if name in _ADVICE:
        return _ADVICE[name]
    if counterparts := [each for each in _COUNTERPARTS.get(name, ()) if each in settings]:
        return f"Use {' and '.join(counterparts)}, in training()."
    for method, names in (HONOURED | {"training": tuple(settings)}).items():
        if name in inspect.signature(getattr(AlgorithmConfig, method)).parameters:
            return f"Leave it at its default. Here {method}() takes {', '.join(names)}."
    return "Leave it at its default."


def check_callbacks(makers: Any) -> None:
    """`makers` is a class, a function that gives an instance, or a list of those."""
    uncalled = [name for name in vars(RLlibCallback) if name.startswith("on_") and name not in CALLBACKS]
    for maker in force_list(makers):
        kind = maker if isinstance(maker, type) else type(maker())
        for name in uncalled:
            if getattr(kind, name, None) not in (None, getattr(RLlibCallback, name)):
                raise InputError(f"{name} would never be called. These are: {', '.join(CALLBACKS)}.", "callbacks")


def _plain(value: Any) -> Any:
    """Tune and checkpoints may turn a tuple into a list."""
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return value
