"""Replaying the operations of a torch function. On a small module, `vmap` costs several times as much as they do."""

from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

Function = Callable[..., tuple[Tensor, ...]]
RECORD_AFTER = 500  # Calls on one layout. A recording costs about as much as a hundred.
VIEWS = (torch.ops.aten.view.default, torch.ops.aten._unsafe_view.default, torch.ops.aten.expand.default)


def _layout(tensor: Tensor) -> Hashable:
    return tensor.shape, tensor.stride()


class Replays:
    """A replay runs the same kernels, so it gives the same bits, whenever a worker comes to record it."""

    def __init__(self) -> None:
        self._calls: Counter[Hashable] = Counter()
        self._recorded: dict[Hashable, Function | None] = {}

    def run(self, function: Function, tensors: list[Tensor]) -> tuple[Tensor, ...]:
        """`function` must do the same for all tensors of these layouts."""
        layouts = tuple(map(_layout, tensors))
        self._calls[layouts] += 1
        if layouts not in self._recorded and self._calls[layouts] >= RECORD_AFTER:
            self._recorded[layouts] = _record(function, tensors)
        return (self._recorded.get(layouts) or function)(*tensors)


def _record(function: Function, tensors: list[Tensor]) -> Function | None:
    """None if it does anything that a recording misses, such as reading a buffer's value into Python."""
    from torch.fx.experimental.proxy_tensor import make_fx  # This takes a second.

    def copies() -> list[Tensor]:
        return [tensor.clone() for tensor in tensors]  # A module may write to its input.

    try:
        recorded = make_fx(function)(*copies())
    except RuntimeError:
        return None
    for node in list(recorded.graph.nodes):
        if _changes_nothing(node):
            node.replace_all_uses_with(node.args[0])
            recorded.graph.erase_node(node)
    recorded.recompile()
    is_exact = all(map(torch.equal, recorded(*copies()), function(*copies())))
    return recorded.forward if is_exact else None


def _changes_nothing(node: Any) -> bool:
    return node.target in VIEWS and _layout(node.meta["val"]) == _layout(node.args[0].meta["val"])
