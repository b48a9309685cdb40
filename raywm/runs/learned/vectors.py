"""MPPVE's ensemble, in the environment's own units."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import gymnasium as gym
import numpy as np

from raywm import spaces, stored
from raywm.data import batches
from raywm.errors import InputError
from raywm.stored import Tree

if TYPE_CHECKING:
    from raywm.models.inference import Arrays

KIND = "learned model"


class Prediction(NamedTuple):
    observations: Any
    rewards: np.ndarray
    spread: np.ndarray


def write_model(
    path: str | os.PathLike[str], observation_space: gym.Space, action_space: gym.Space, rest: Tree
) -> None:
    tree = spaces.pair_to_json(observation_space, action_space) | rest
    stored.write_atomic(Path(path).expanduser(), stored.pack(KIND, tree))


def flat_batch(space: gym.Space, batch: Any, what: str) -> np.ndarray:
    values = batches.columns(space, batch, what)
    for row in (~np.isfinite(values) | batches.no_choice(space, values)).nonzero()[0][:1]:
        raise InputError(f"row {row} of {what} is not finite, or holds a choice that {space} lacks.")
    return batches.flat(space, values)


@dataclass(eq=False)
class VectorModel:
    """What MPPVE has learned of an environment: an ensemble that predicts the next observation and the reward."""

    observation_space: gym.Space
    action_space: gym.Space
    model: Tree = field(repr=False)
    survival_bonus: float = 0.0  # It was taken off the rewards that the model learned.

    def predict(self, observations: Any, actions: Any) -> Prediction:
        """One step for a batch. It gives the elites' mean `observations` and `rewards`, and their `spread`.

        `spread` is their standard deviation for each number of the observation. It grows where the data was thin. A
        batch of Dict or Tuple observations has a batch for each part, and its `spread` is flat.
        """
        flat = flat_batch(self.observation_space, observations, "observations")
        inside = self._actions.inside(flat_batch(self.action_space, actions, "actions"))
        if len(flat) != len(inside):
            raise InputError(f"got {len(flat)} observations and {len(inside)} actions. Give one action for each.")
        following, rewards, spread = self.expect(flat, inside)
        if isinstance(self.observation_space, gym.spaces.Box):
            spread = spread.reshape(len(flat), *self.observation_space.shape)
        return Prediction(batches.shaped(self.observation_space, following), rewards + self.survival_bonus, spread)

    def expect(self, flat: np.ndarray, inside: np.ndarray) -> "Arrays":
        return self._call("expect", flat.astype(np.float32), inside.astype(np.float32))

    @cached_property
    def _actions(self) -> spaces.Actions:
        return spaces.Actions(self.action_space)

    @cached_property
    def _call(self) -> Any:
        from raywm.models.inference import load_model, local_call

        return local_call(load_model(self.model))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file that `load_model` reads."""
        rest = {"model": self.model, "survival_bonus": self.survival_bonus}
        write_model(path, self.observation_space, self.action_space, rest)
