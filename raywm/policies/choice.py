"""Choosing discrete actions: obeying a mask, and drawing from the logits.

Both only change logits, so `Actions.legal` still takes the largest. Drawing is the Gumbel-max trick: the largest of
the logits plus Gumbel noise is a draw from their softmax.
"""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from gymnasium import Env, Space
from gymnasium import spaces as gym

from raywm import spaces
from raywm.errors import InputError
from raywm.policies.inputs import leaves
from raywm.seeds import EpisodeNoise, Purpose

USUAL_KEY = "action_mask"
FORBIDDEN = -1e30  # The logit of an action that is masked.
LOWEST_ALLOWED = -1e29
SMALLEST_DRAW = 1e-7  # Uniform draws stay this far from 0 and 1, so that their logarithms are finite.
DISCRETE = (gym.Discrete, gym.MultiDiscrete, gym.MultiBinary)


@dataclass(frozen=True)
class ChoiceRule:
    """What a policy file records. A mask is named by its key."""

    sample: bool = False
    observation_mask: str | None = None
    info_mask: str | None = None

    def __bool__(self) -> bool:
        return bool(self.sample or self.observation_mask or self.info_mask)


class Chooser:
    """`watch_info` is for a mask that nobody named: it is obeyed from when it first shows in `info`."""

    def __init__(
        self, rule: ChoiceRule, observation_space: Space, action_space: Space, watch_info: bool = False
    ) -> None:
        self.rule = rule
        self.watches_info = watch_info
        self.info_key = rule.info_mask or (USUAL_KEY if watch_info else None)
        self._actions = spaces.Actions(action_space)
        self.discrete = self._actions.outputs_for(*DISCRETE)
        self.buttons = self._actions.outputs_for(gym.MultiBinary)
        # For each output, the column of the flat observation that allows it, or -1.
        self.mask_columns: np.ndarray | None = None
        if rule.observation_mask:
            columns = _mask_columns(observation_space, rule.observation_mask)
            self.mask_columns = _per_output(columns, self._actions, -1, f"the observation's {rule.observation_mask}")

    @classmethod
    def find(
        cls, observation_space: Space, action_space: Space, sample: bool = False, mask: str | bool = "auto"
    ) -> Self | None:
        """From `policy.sample` and `policy.mask`. A mask that the observation lacks is looked for in `info`."""
        if not spaces.Actions(action_space).outputs_for(*DISCRETE).any():
            if sample or mask not in ("auto", False):
                key = "policy.sample" if sample else "policy.mask"
                raise InputError(f"applies to discrete actions, and these are {action_space}. Remove it.", key)
            return None
        key = USUAL_KEY if mask in ("auto", True) else str(mask)
        if mask is False:
            # It does nothing yet if `sample` is off, but a run may turn that on.
            rule = ChoiceRule(sample)
        elif _mask_columns(observation_space, key) is not None:
            rule = ChoiceRule(sample, observation_mask=key)
        elif mask == "auto":
            return cls(ChoiceRule(sample), observation_space, action_space, watch_info=True)
        else:
            rule = ChoiceRule(sample, info_mask=key)
        return cls(rule, observation_space, action_space)

    def sampling(self) -> "Chooser":
        """The same, but with drawn actions."""
        other = copy.copy(self)
        other.rule = replace(self.rule, sample=True)
        return other

    def noise(self, seeds: np.ndarray) -> EpisodeNoise | None:
        """The uniform draws of these episodes. Exploration has stream 0."""
        if not self.rule.sample:
            return None
        return EpisodeNoise(seeds, Purpose.ACT, self._actions.size, stream=1, uniform=True)

    def allowed(self, observations: np.ndarray, infos: Sequence[Mapping[str, Any]]) -> np.ndarray | None:
        """A flag for each output [B, A], from flat observations [B, O] or their infos. None if there is no mask."""
        key = self.info_key
        if self.mask_columns is not None:
            mask = np.where(self.mask_columns < 0, 1, observations[:, self.mask_columns])
        elif key and any(key in info for info in infos):
            mask = np.array([_per_output(info.get(key), self._actions, 1, f"info[{key!r}]") for info in infos])
        else:
            return None
        if (mask < 0).any():
            raise InputError(
                "the action mask has a negative entry. It must be 1 for an allowed action and 0 for a forbidden one. "
                "To ignore it, set this to false.",
                "policy.mask",
            )
        return mask > 0

    def choose(self, outputs: np.ndarray, draws: np.ndarray | None, allowed: np.ndarray | None) -> np.ndarray:
        """The outputs [B, A], changed so that the actions that they stand for are drawn and allowed."""
        if draws is not None:
            uniform = draws.clip(SMALLEST_DRAW, 1 - SMALLEST_DRAW)
            gumbel = -np.log(-np.log(uniform))
            # A button is pressed if its logit is positive, so logistic noise presses it with probability σ(logit).
            logistic = np.log(uniform / (1 - uniform))
            outputs = outputs + np.where(self.buttons, logistic, gumbel) * self.discrete
        if allowed is not None:
            # Even an allowed logit that is NaN or minus infinity must beat a forbidden one.
            outputs = np.where(self.discrete, np.fmax(outputs, LOWEST_ALLOWED), outputs)
            outputs = np.where(allowed, outputs, FORBIDDEN)
        return outputs


def random_action(env: Env, observation: Any, info: Mapping[str, Any], rng: np.random.Generator) -> Any:
    """A uniformly random action among those that the environment's mask allows, if it has one."""
    actions = spaces.Actions(env.action_space)
    outputs = rng.uniform(-1, 1, (1, actions.size))
    chooser = Chooser.find(env.observation_space, env.action_space)
    if chooser:
        flat = spaces.flatten(env.observation_space, observation)
        outputs = chooser.choose(outputs, None, chooser.allowed(flat[None], [info]))
    return actions.legal(outputs[0])


def _mask_columns(space: Space, key: str) -> Any:
    """The columns of the observation's part `key`, nested in dicts as that part is. None if it has no such part."""
    found: dict[Any, Any] = {}
    for leaf in leaves(space):
        if key not in leaf.path:
            continue
        columns = leaf.columns.reshape(-1)
        if isinstance(leaf.space, gym.Discrete | gym.MultiDiscrete):
            # These flags are one-hot over (0, 1), so the second column of each says that it is set.
            columns = columns[1::2]
        *groups, last = leaf.path[leaf.path.index(key) :]
        group = found
        for name in groups:
            group = group.setdefault(name, {})
        group[last] = columns
    return found.get(key)


def _per_output(mask: Any, actions: spaces.Actions, default: int, source: str) -> np.ndarray:
    """One value for each output, from a mask that is flat, or nested as the action space is."""
    if mask is None:
        return np.full(actions.size, default)
    pieces = dict(enumerate(mask)) if _is_nested(mask) else mask
    if isinstance(pieces, Mapping):
        if actions.children and pieces.keys() <= {key for key, _ in actions.children}:
            return np.concatenate(
                [_per_output(pieces.get(key), child, default, source) for key, child in actions.children]
            )
        mask = np.concatenate([np.ravel(piece) for piece in pieces.values()])
    values = np.ravel(mask)
    discrete = actions.outputs_for(*DISCRETE)
    if len(values) != discrete.sum():
        raise InputError(
            f"{source} has {len(values)} entries, but {actions.space} needs {discrete.sum()}: a 1 or a 0 for each "
            "choice. To ignore it, set this to false.",
            "policy.mask",
        )
    per_output = np.full(actions.size, default, np.result_type(values, np.int8))
    per_output[discrete] = values
    return per_output


def _is_nested(mask: Any) -> bool:
    return isinstance(mask, tuple | list) and not all(np.isscalar(each) for each in mask)
