"""RLlib's ways to name an environment as raywm's, and the reverse."""

import contextlib
import functools
import inspect
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from ray.rllib.env.env_context import EnvContext

from raywm import spaces
from raywm.algorithms.experiment import Experiment
from raywm.stored import Tree
from raywm.worlds.real.make import FACTORIES, make_env


@contextlib.contextmanager
def named_environment(env: Any, env_config: Tree, creator: Callable[[EnvContext], gym.Env]) -> Iterator[Tree]:
    """The `id` and `kwargs` for an id, a class or a `register_env` name. `creator` is what RLlib made of it."""
    unregistered = isinstance(creator, functools.partial) and creator.keywords.get("env_descriptor") == env
    if isinstance(env, str) and (unregistered or ":" in env):
        yield {"id": env, "kwargs": dict(env_config)}
        return
    if isinstance(env, str):
        factory = functools.partial(creator, EnvContext(env_config, 0))
    elif _takes_config(env):
        factory = functools.partial(env, EnvContext(env_config, 0))
    else:
        factory = functools.partial(env, **env_config)
    # Built environments are cached by id, and one name may stand for different things over time.
    name = f"{getattr(env, '__name__', env)}#{uuid.uuid4().hex[:8]}"
    FACTORIES[name] = factory
    try:
        yield {"id": name}
    finally:
        del FACTORIES[name]


def _takes_config(kind: type) -> bool:
    """RLlib's environments take one dict; Gymnasium's take keywords."""
    first = next(iter(inspect.signature(kind).parameters), "")
    return first.endswith(("config", "cfg", "context", "ctx"))


class RunnerEnv(gym.Env):
    """The environment of RLlib's own EnvRunner. Training does not use it, so it is built at its first reset."""

    def __init__(self, config: Tree) -> None:
        self._settings = config["env"]
        self._space = config["observation_space"]
        self._env: gym.Env | None = None
        self.action_space = config["action_space"]
        self.observation_space = self._space
        if not isinstance(self._space, gym.spaces.Box):
            self.observation_space = gym.spaces.Box(-np.inf, np.inf, (spaces.flat_size(self._space),))

    @staticmethod
    def config_for(settings: Experiment) -> Tree:
        return {
            "env": settings.env,
            "observation_space": settings.described.observation_space,
            "action_space": settings.described.action_space,
        }

    def reset(self, *, seed: int | None = None, options: Tree | None = None) -> tuple[np.ndarray, Tree]:
        if self._env is None:
            self._env = make_env(self._settings)
        observation, info = self._env.reset(seed=seed, options=options)
        return self._shown(observation), info

    def step(self, action: np.ndarray) -> Any:
        assert self._env is not None
        observation, *outcome = self._env.step(action)
        return self._shown(observation), *outcome

    def _shown(self, observation: Any) -> np.ndarray:
        flat = spaces.flatten(self._space, observation)
        return flat.reshape(self.observation_space.shape or ()).astype(self.observation_space.dtype)

    def close(self) -> None:
        if self._env is not None:
            self._env.close()
