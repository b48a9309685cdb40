"""Building a user's network so that every process gets the same one, and checking it before it is trained."""

import contextlib
import copy
import inspect
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import Space

from raywm import spaces, user_code
from raywm.errors import InputError
from raywm.policies.kinds.base import KEY, NetworkKind
from raywm.process import one_torch_thread
from raywm.user_code.generators import Generators, from_fixed_seed
from raywm.user_code.guards import explain

REQUIRED = ("shapes", "memory", "initial", "forward")  # `onnx` is needed only for an export.


@dataclass(frozen=True)
class OwnBuilder:
    source: Any  # A class or a factory, or a torch module that is already built.
    observation_space: Space
    outputs: int
    kwargs: Mapping[str, Any]

    @property
    def name(self) -> str:
        return getattr(self.source, "__name__", type(self.source).__name__)

    def build(self, seed: int) -> Any:
        torch = sys.modules.get("torch")
        if torch and isinstance(self.source, torch.nn.Module):
            return copy.deepcopy(self.source)
        arguments = (copy.deepcopy(self.observation_space), self.outputs)
        kwargs = user_code.as_written(self.kwargs, self.source)
        try:
            inspect.signature(self.source).bind(*arguments, **kwargs)
        except TypeError as error:
            usage = f"{self.name}(observation_space, outputs, **policy.kwargs)"
            raise InputError(f"a network is built as {usage}, which fails: {error}.", KEY) from None
        with self.blamed("could not be built"), self.seeded(seed):
            return self.source(*arguments, **kwargs)

    @contextlib.contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        with user_code.inside(), from_fixed_seed(), one_torch_thread():
            Generators().seed(seed)
            yield

    @contextlib.contextmanager
    def blamed(self, what: str) -> Iterator[None]:
        """Report an exception in the user's code as bad input, with its lines."""
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"{self.name} {what}:\n{explain(error)}", KEY) from error

    def refusal(self, reason: str) -> InputError:
        return InputError(f"{self.name} {reason}", KEY)

    def trial_inputs(self, *batch: int) -> np.ndarray:
        return np.random.default_rng(0).random((*batch, spaces.flat_size(self.observation_space)), np.float32)

    @contextlib.contextmanager
    def no_draws(self) -> Iterator[None]:
        """A draw would depend on which worker ran a block, and on what it had run before."""
        generators = Generators()
        before = generators.state()
        yield
        drawn = [name for name, state in generators.state().items() if before.get(name, state) != state]
        if drawn:
            raise self.refusal(
                f"draws random numbers (from {drawn[0]}) in forward, as F.dropout, torch.randn and sample() do, so "
                "the seed would not decide the run. Remove the draw. For random discrete actions, give logits and "
                "set policy.sample: true."
            )


def require_network(kind: Any, builder: OwnBuilder) -> NetworkKind:
    """Check a user's kind against the protocol, with one step of 2 members that play 3 episodes each."""
    missing = [name for name in REQUIRED if not hasattr(kind, name)]
    if missing:
        raise builder.refusal(f"is neither a torch.nn.Module nor a NetworkKind: it lacks {', '.join(missing)}.")
    if not len(kind.shapes):
        raise builder.refusal("has no parameters to search.")
    parameters = [np.zeros((2, *shape), np.float32) for shape in kind.shapes]
    memory = [np.zeros((2, 3, width), np.float32) for width in kind.memory]
    with builder.blamed("failed in forward"), builder.seeded(0), builder.no_draws(), np.errstate(all="ignore"):
        result = kind.forward(parameters, builder.trial_inputs(2, 3), memory)
    if not isinstance(result, tuple) or len(result) != 2:
        raise builder.refusal("must return (outputs, memory) from forward. With no memory, that is (outputs, []).")
    given = [np.shape(array) for array in (result[0], *result[1])]
    wanted = [(2, 3, width) for width in (builder.outputs, *kind.memory)]
    if given != wanted:
        raise builder.refusal(f"gave outputs and memory of shapes {given} for 2 members × 3 episodes, not {wanted}.")
    return kind
