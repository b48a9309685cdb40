"""One rule for all of RLlib's options: each is honoured with RLlib's meaning, or may not leave its default."""

import inspect
from typing import Any

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.utils import force_list

from raywm.errors import InputError, nearest
from raywm.stored import Tree, map_leaves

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
_METHOD_OF = {name: method for method, names in HONOURED.items() for name in names}
_SET_BY_RLLIB = {"simple_optimizer", "worker_index", "is_atari", "per_module_overrides", "prior_exploration_config"}
_INSTEAD = {
    "lr": "actor_lr and critic_lr, in training()",
    "grad_clip": "actor_grad_clip, in MPPVE's training()",
    "train_batch_size": "batch_size, in training()",
    "minibatch_size": "batch_size, in training()",
    "model": "policy and critic, in training()",
    "model_config": "policy and critic, in training()",
    "rl_module_spec": "policy and critic, in training()",
    "replay_buffer_config": "replay_size, in training()",
    "num_steps_sampled_before_learning_starts": "MPPVE's random_steps or CEM-RL's learning_starts, in training()",
    "num_envs_per_env_runner": "search and num_env_runners, as each member of the population plays one episode",
    "num_learners": "resources(threads=...) or num_gpus_per_learner, as the learner is the Algorithm's own process",
    "num_gpus": "num_gpus_per_learner",
    "num_gpus_per_env_runner": "num_gpus_per_learner",
    "num_cpus_per_learner": "resources(threads=...)",
    "num_cpus_for_main_process": "resources(threads=...)",
    "evaluation_num_env_runners": "num_env_runners, whose actors also evaluate",
}


def first_unhonoured(given: Tree, defaults: Tree, own: set[str]) -> str | None:
    """The name of an option that is unknown, or was changed in vain."""
    free = {"callbacks", *_METHOD_OF, *_SET_BY_RLLIB}
    for attribute, value in given.items():
        if _option(attribute) in free or attribute in own or attribute.startswith("__"):
            continue
        if attribute not in defaults or _with_lists(value) != _with_lists(defaults[attribute]):
            return _option(attribute)
    return None


def _option(attribute: str) -> str:
    """The keyword that sets an attribute of a config."""
    return attribute.lstrip("_").removeprefix("callbacks_")


def _with_lists(value: Any) -> Any:
    """Tune and checkpoints may turn a tuple into a list."""
    return map_leaves(value, lambda _, leaf: leaf)


def refusal(name: str, algorithm: str, settings: list[str]) -> InputError:
    """It names the option and what to use."""
    if name in _METHOD_OF:
        return InputError(f"is in the wrong place. Give it to {_METHOD_OF[name]}().", name)
    if name not in _INSTEAD and name not in map(_option, AlgorithmConfig().to_dict()):
        return InputError(f"unknown setting. {nearest(name, [*settings, *_METHOD_OF])}".strip(), name)
    return InputError(f"is an RLlib option that {algorithm} does not honour. {_advice(name, settings)}", name)


def _advice(name: str, settings: list[str]) -> str:
    if name in _INSTEAD:
        return f"Use {_INSTEAD[name]}."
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
