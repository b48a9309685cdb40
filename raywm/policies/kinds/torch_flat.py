"""One step of a user's torch module, between flat tensors: what is both batched over members and exported."""

import inspect
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from gymnasium import Space
from gymnasium import spaces as gym
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_unflatten

from raywm import spaces
from raywm.policies.inputs import leaves
from raywm.policies.kinds.own import OwnBuilder


@dataclass(frozen=True)
class _StatePart:
    """One tensor of a module's state. `nn.LSTM`, for one, does not keep the batch on the first axis."""

    batch_axis: int
    shape: tuple[int, ...]  # Without that axis.
    dtype: torch.dtype

    def from_rows(self, rows: Tensor) -> Tensor:
        return rows.reshape(-1, *self.shape).transpose(0, self.batch_axis).to(self.dtype)

    def to_rows(self, part: Tensor) -> Tensor:
        return part.transpose(0, self.batch_axis).reshape(-1, math.prod(self.shape)).float()


class FlatModule(nn.Module):
    """Takes observations [B, inputs] and the state's parts [B, width], and gives the outputs and the next parts.

    A module whose `forward` takes a second argument is recurrent. It gets None there at an episode's first step, which
    is a call with no parts.
    """

    def __init__(self, module: nn.Module, builder: OwnBuilder) -> None:
        super().__init__()
        self.module = module.float().eval()
        self._builder = builder
        self._leaves = [(leaf.start, leaf.stop, leaf.shape) for leaf in leaves(builder.observation_space)]
        self._recurrent = _takes_state(module)
        self.parts: list[_StatePart] = []
        self._discover_state()

    def forward(self, x: Tensor, *rows: Tensor) -> tuple[Tensor, ...]:
        state = None
        if rows:
            parts = [part.from_rows(each) for part, each in zip(self.parts, rows, strict=True)]
            state = tree_unflatten(parts, self._structure)
        y, state = self._call(x, state)
        if not self._recurrent:
            return (y,)
        return y, *(part.to_rows(each) for part, each in zip(self.parts, tree_flatten(state)[0], strict=True))

    def _call(self, x: Tensor, state: Any) -> tuple[Any, Any]:
        if len(self._leaves) == 1 and len(self._leaves[0][2]) == 1:
            pieces = [x]
        else:
            pieces = [x[:, start:stop].reshape(-1, *shape) for start, stop, shape in self._leaves]
        observation = _nested(self._builder.observation_space, iter(pieces))
        if not self._recurrent:
            return self.module(observation), None
        result = self.module(observation, state)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise self._builder.refusal("takes a state in forward, so it must return (outputs, state).")
        return result[0], result[1]

    def _discover_state(self) -> None:
        """A part's batch axis is the one that grows from a batch of 2 to a batch of 3."""
        small, large = (self._first_state(batch) for batch in (2, 3))
        if not self._recurrent:
            return
        parts, self._structure = tree_flatten(small)
        for part, other in zip(parts, tree_flatten(large)[0], strict=True):
            if not isinstance(part, Tensor):
                raise self._builder.refusal(f"has a {type(part).__name__} in its state, which may hold only tensors.")
            axes = [axis for axis in range(part.ndim) if (part.shape[axis], other.shape[axis]) == (2, 3)]
            if len(axes) != 1:
                raise self._builder.refusal(f"has a state of shape {tuple(part.shape)}, which needs one batch axis.")
            self.parts.append(_StatePart(axes[0], tuple(part.transpose(0, axes[0]).shape[1:]), part.dtype))

    def _first_state(self, batch: int) -> Any:
        y, state = self._call(torch.from_numpy(self._builder.trial_inputs(batch)), None)
        wanted = (batch, self._builder.outputs)
        if not isinstance(y, Tensor) or y.shape != wanted:
            given = f"shape {tuple(y.shape)}" if isinstance(y, Tensor) else f"a {type(y).__name__}"
            raise self._builder.refusal(
                f"gave {given} for a batch of {batch}. It must give one tensor of shape {wanted}: a value for each "
                "continuous action, or a logit for each discrete choice."
            )
        return state


def _takes_state(module: nn.Module) -> bool:
    """A second argument with another default, such as `deterministic=True`, is an option and not a state."""
    parameters = list(inspect.signature(module.forward).parameters.values())
    if len(parameters) < 2 or parameters[1].kind is not inspect.Parameter.POSITIONAL_OR_KEYWORD:
        return False
    return parameters[1].default is None or parameters[1].default is inspect.Parameter.empty


def _nested(space: Space, pieces: Iterator[Tensor]) -> Any:
    children = spaces.parts(space)
    if not children:
        return next(pieces)
    values = {key: _nested(part, pieces) for key, part in children}
    return values if isinstance(space, gym.Dict) else tuple(values.values())
