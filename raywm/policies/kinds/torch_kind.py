"""A user's `torch.nn.Module` as a kind of network, run for a whole block at once with `torch.func`."""

import contextlib
import io
import math
import threading
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap
from torch.utils._pytree import TreeSpec, tree_flatten, tree_unflatten

from raywm.policies.kinds.base import OPSET, Memory, OnnxGraph, Parameters
from raywm.policies.kinds.own import OwnBuilder
from raywm.policies.kinds.torch_batching import Batchable
from raywm.policies.kinds.torch_flat import FlatModule
from raywm.policies.kinds.torch_replay import Replays
from raywm.process import one_torch_thread
from raywm.search.low_rank import LowRankMatrix


@dataclass(frozen=True)
class _Weights:
    """A block's parameters as tensors. They are copies, since a product's bits can depend on its alignment."""

    source: Parameters
    own: dict[str, Tensor]  # [P, *shape]
    shared: dict[str, Tensor]
    factors: dict[str, tuple[Tensor, Tensor]]  # For each shared matrix, the members' low-rank noise.

    @classmethod
    def of(cls, names: list[str], parameters: Parameters, keep_factors: bool) -> "_Weights":
        weights = cls(parameters, {}, {}, {})
        for name, array in zip(names, parameters, strict=True):
            if keep_factors and isinstance(array, LowRankMatrix):
                weights.shared[name] = _tensor(array.shared)
                weights.factors[name] = (_tensor(array.left), _tensor(array.right))
            else:
                weights.own[name] = _tensor(np.asarray(array))
        return weights

    @cached_property
    def flat(self) -> tuple[list[Tensor], TreeSpec]:
        return tree_flatten((self.own, self.shared, self.factors))


def _tensor(array: np.ndarray) -> Tensor:
    return torch.tensor(array, dtype=torch.float32)


def _searched(module: nn.Module) -> dict[str, Tensor]:
    return {name: value for name, value in module.named_parameters() if value.requires_grad}


class TorchKind:
    """A recurrent module's memory is a flag that says that the episode has started, then each part of its state."""

    def __init__(self, module: nn.Module, builder: OwnBuilder, constants: Mapping[str, np.ndarray] | None) -> None:
        self._builder = builder
        self._flat = self._flattened(module, seed=0)
        searched = _searched(self._flat)
        if not searched:
            raise builder.refusal("has no parameters to search: none has requires_grad set.")
        self._names = list(searched)
        self.shapes = [tuple(value.shape) for value in searched.values()]
        widths = [math.prod(part.shape) for part in self._flat.parts]
        self.memory = [1, *widths] if widths else []
        if constants is not None:
            self._take(constants)
        self._has_fused_layers = any(isinstance(each, nn.RNNBase | nn.RNNCellBase) for each in module.modules())
        every_use = list(module.named_parameters(remove_duplicate=False))
        self._has_tied_weights = len(every_use) > len(list(module.parameters()))
        self._weights: _Weights | None = None
        self._replays = Replays()
        self._fixed_on_gpu: dict[str, Tensor] = {}  # For a learner there. The module itself stays on the CPU.
        # functional_call swaps the module's weights while it runs, and threads may share this object.
        self._lock = threading.Lock()
        with builder.blamed("failed in forward"), builder.seeded(0), torch.no_grad():
            self._require_pure()
            self.unbatchable = self._why_unbatchable()

    def __reduce__(self) -> tuple[Any, ...]:
        return TorchKind, (self._flat.module, self._builder, None)

    def _flattened(self, module: nn.Module, seed: int) -> FlatModule:
        """The first call also gives lazy layers their weights, so it needs a seed."""
        with self._builder.blamed("failed in forward"), self._builder.seeded(seed), torch.no_grad():
            return FlatModule(module, self._builder)

    def _fixed(self) -> dict[str, Tensor]:
        module = self._flat.module
        frozen = {name: value for name, value in module.named_parameters() if not value.requires_grad}
        return frozen | dict(module.named_buffers())

    @property
    def constants(self) -> dict[str, np.ndarray]:
        return {name: value.numpy() for name, value in self._fixed().items()}

    def _take(self, constants: Mapping[str, np.ndarray]) -> None:
        fixed = self._fixed()
        for name in sorted({*fixed, *constants}):
            if name not in fixed or name not in constants or fixed[name].shape != constants[name].shape:
                raise self._builder.refusal(f"differs from the policy's network in the frozen tensor {name}.")
            fixed[name].copy_(torch.tensor(constants[name]))

    @property
    def notes(self) -> list[str]:
        name = self._builder.name
        notes = []
        if self.unbatchable:
            notes.append(f"{name} runs member by member, which is slower: vmap cannot batch it ({self.unbatchable}).")
        frozen = sum(value.numel() for value in self._flat.parameters() if not value.requires_grad)
        if frozen:
            notes.append(f"{name} has {frozen:,} frozen parameters, which are not searched.")
        layers = {type(layer).__name__ for layer in self._flat.modules()}
        inert = sorted(layer for layer in layers if "Dropout" in layer or "BatchNorm" in layer)
        if inert:
            notes.append(
                f"{name} runs in eval mode, so {' and '.join(inert)} will drop nothing and learn no statistics."
            )
        return notes

    def initial(self, rng: np.random.Generator) -> list[np.ndarray]:
        """The module's own initialisation, under the trial's seed."""
        seed = int(rng.integers(2**31))
        flat = self._flattened(self._builder.build(seed), seed + 1)
        return [value.detach().numpy() for value in _searched(flat).values()]

    def forward(self, parameters: Parameters, x: np.ndarray, memory: Memory) -> tuple[np.ndarray, Memory]:
        # A block's episodes all start together.
        started = bool(memory) and memory[0].any()
        inputs = [_tensor(array) for array in (x, *(memory[1:] if started else ()))]
        with self._lock, one_torch_thread(), torch.no_grad():
            if self._weights is None or self._weights.source is not parameters:
                self._weights = _Weights.of(self._names, parameters, keep_factors=not self.unbatchable)
            if self.unbatchable:
                with self._builder.no_draws():
                    results = self._one_by_one(self._weights, inputs)
            elif len(x) == 1 and not self._weights.factors:
                results = self._one_by_one(self._weights, inputs)
            else:
                results = self._together(self._weights, inputs)
        y, *state = (result.float().numpy() for result in results)
        return y, [np.ones_like(memory[0]), *state] if memory else []

    def with_gradients(self, parameters: list[Tensor], x: Tensor) -> Tensor:
        """One member's outputs [B, outputs], for autograd to differentiate."""
        with self._lock:
            if not x.is_cpu and not self._fixed_on_gpu:
                self._fixed_on_gpu = {f"module.{name}": value.to(x.device) for name, value in self._fixed().items()}
            return self._run(dict(zip(self._names, parameters, strict=True)) | self._fixed_on_gpu, [x])[0]

    def _run(self, weights: dict[str, Tensor], inputs: list[Tensor]) -> tuple[Tensor, ...]:
        return functional_call(self._flat, weights, tuple(inputs), tie_weights=self._has_tied_weights)

    def _together(self, weights: _Weights, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        flat, structure = weights.flat

        def block(*tensors: Tensor) -> tuple[Tensor, ...]:
            own, shared, factors = tree_unflatten(tensors[: len(flat)], structure)
            with warnings.catch_warnings():
                # For an operation with no batching rule, torch loops over the members, and says so at each step.
                warnings.filterwarnings("ignore", "There is a performance drop")
                return vmap(self._member, (0, None, 0, 0))(own, shared, factors, list(tensors[len(flat) :]))

        return self._replays.run(block, [*flat, *inputs])

    def _member(
        self, own: dict[str, Tensor], shared: dict[str, Tensor], factors: dict[str, Any], inputs: list[Tensor]
    ) -> tuple[Tensor, ...]:
        factored = [(shared[name], left, right) for name, (left, right) in factors.items()]
        with Batchable(factored) if factored or self._has_fused_layers else contextlib.nullcontext():
            return self._run(own | shared, inputs)

    def _one_by_one(self, weights: _Weights, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        results = []
        for member in range(len(inputs[0])):
            own = {name: value[member] for name, value in weights.own.items()}
            results.append(self._run(own, [each[member] for each in inputs]))
        return tuple(map(torch.stack, zip(*results, strict=True)))

    def _require_pure(self) -> None:
        """An output may depend on nothing but the weights, that row's observation and that row's state."""
        x = torch.from_numpy(self._builder.trial_inputs(3))

        def two_steps(rows: Tensor) -> tuple[Tensor, ...]:
            first = self._flat(rows.clone())
            second = self._flat(rows.clone(), *first[1:])
            if [part.shape for part in first] != [part.shape for part in second]:
                raise self._builder.refusal("has a state that changes its shape. Give it a fixed size.")
            return second

        with self._builder.no_draws():
            once = two_steps(x)
            again = two_steps(x)
        if not _agree(once, again, tolerance=0):
            raise self._builder.refusal(
                "gave two answers for one input, so it keeps state on itself, which a block's members would share. "
                "Write forward(x, state) and return (outputs, state)."
            )
        beside_others = two_steps(torch.cat([x[:1], 1 - 3 * x[1:]]))
        if not _agree([part[0] for part in once], [part[0] for part in beside_others]):
            raise self._builder.refusal(
                "mixes the rows of a batch, which are separate episodes. Batch normalisation with "
                "track_running_stats=False does so, as does a recurrent layer that takes the batch for time."
            )

    def _why_unbatchable(self) -> str | None:
        twice = [np.stack([value.detach().numpy()] * 2) for value in _searched(self._flat).values()]
        weights = _Weights.of(self._names, twice, keep_factors=False)
        x = torch.from_numpy(self._builder.trial_inputs(2, 3))
        state: list[Tensor] = []
        for _ in range(2):
            expected = self._one_by_one(weights, [x.clone(), *state])
            try:
                batched = self._together(weights, [x.clone(), *state])
            except Exception as error:
                return str(error).removeprefix("vmap: ").partition("\n")[0].partition(". ")[0]
            if not _agree(batched, expected):
                return "its results differ"
            state = list(expected[1:])
        return None

    def onnx(self, graph: OnnxGraph, parameters: Parameters, x: str, memory: list[str]) -> tuple[str, list[str]]:
        first = graph.embed(self._exported(parameters, []), [x])
        if not memory:
            return first[0], []
        later = graph.embed(self._exported(parameters, self.memory[1:]), [x, *memory[1:]])
        started = graph.op("Greater", memory[0], 0.0)
        y, *state = (graph.op("Where", started, new, old) for new, old in zip(later, first, strict=True))
        return y, [graph.op("Max", memory[0], 1.0), *state]

    def _exported(self, parameters: Parameters, widths: list[int]) -> bytes:
        inputs = (torch.from_numpy(self._builder.trial_inputs(2)), *(torch.zeros(2, width) for width in widths))
        names = [f"input{index}" for index in range(len(inputs))]
        file = io.BytesIO()
        with self._lock, torch.no_grad(), warnings.catch_warnings(action="ignore"):
            if self.unbatchable:
                # A trace would keep only the branch that these inputs take. Whatever vmap can run has no such branch.
                warnings.filterwarnings("error", category=torch.jit.TracerWarning, module=r"(?!torch\.)")
            # Every other use passes the searched weights in, so the module's own are free to be overwritten.
            for value, array in zip(_searched(self._flat).values(), parameters, strict=True):
                value.copy_(_tensor(array))
            with self._builder.blamed("cannot be exported to ONNX. Export a .safetensors file instead. The cause"):
                torch.onnx.export(
                    self._flat.eval(),
                    inputs,
                    file,  # type: ignore[arg-type]
                    input_names=names,
                    dynamic_axes={name: {0: "batch"} for name in names},
                    opset_version=OPSET,
                    dynamo=False,
                )
        return file.getvalue()


def _agree(some: Any, others: Any, tolerance: float = 1e-3) -> bool:
    pairs = zip(some, others, strict=True)
    return all(torch.allclose(a, b, rtol=tolerance, atol=tolerance / 10, equal_nan=True) for a, b in pairs)
