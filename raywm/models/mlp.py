"""An MLP, or a stack of them, over one flat tensor, so that Adam or a target update is one call."""

import copy
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from raywm.models.layout import Activation, count_parameters, unpack

# These may overwrite their input.
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu_,
    "leaky_relu": functional.leaky_relu_,
    "elu": functional.elu,
    "tanh": torch.tanh_,
    "swish": functional.silu,
}
CACHED_ROWS = 1024  # On a CPU, this many rows go through all layers together, so that they stay in the cache.


class MLP:
    """With `parameters` [D], one network from [B, in] to [B, out].

    With [E, D], a stack of networks from [B, in] or [E, B, in] to [E, B, out].
    In bf16, the parameters and the first and last layers stay fp32.
    """

    def __init__(
        self,
        widths: Sequence[int],
        parameters: np.ndarray,
        activation: Activation,
        device: str = "cpu",
        precision: str = "fp32",
    ) -> None:
        size = count_parameters(*widths)
        if parameters.shape[-1] != size:
            raise ValueError(f"Widths {tuple(widths)} take {size} parameters a network, not {parameters.shape[-1]}.")
        self.widths = tuple(widths)
        self.activation = activation
        self.parameters = torch.tensor(parameters, dtype=torch.float32, device=device).contiguous()
        self._constant_layers = unpack(widths, self.parameters.detach())
        self._bf16 = precision == "bf16" and len(widths) > 3
        self.parameters.requires_grad_()

    def __call__(self, x: Tensor) -> Tensor:
        if x.is_cpu and x.shape[-2] > CACHED_ROWS:
            return torch.cat([self(rows) for rows in x.split(CACHED_ROWS, -2)], -2)
        in_training = self.parameters.requires_grad and torch.is_grad_enabled()
        layers = unpack(self.widths, self.parameters) if in_training else self._constant_layers
        is_stack = self.parameters.ndim == 2
        affine: Callable[..., Tensor] = torch.baddbmm if is_stack else torch.addmm
        if is_stack:
            x = x.expand(len(self.parameters), -1, -1)
        activate = ACTIVATIONS[self.activation]
        for index, (weights, bias) in enumerate(layers[:-1]):
            if self._bf16 and index:
                x, weights, bias = x.bfloat16(), weights.bfloat16(), bias.bfloat16()
            x = activate(affine(bias, x, weights))
        weights, bias = layers[-1]
        return affine(bias, x.float(), weights)

    def frozen(self, member: int | None = None) -> Self:
        """A live view of these networks, or of one of them, through which gradients reach only the input."""
        view = copy.copy(self)
        view.parameters = self.parameters.detach() if member is None else self.parameters.detach()[member]
        view._constant_layers = unpack(self.widths, view.parameters)
        return view

    @property
    def row_multiple(self) -> int:
        """Torch compiles a bf16 product for each number of rows, so a batch whose size varies is padded to this."""
        return 64 if self._bf16 else 1

    def assign(self, parameters: np.ndarray) -> None:
        self.parameters.detach().copy_(torch.tensor(parameters).view_as(self.parameters))

    def move_toward(self, source: "MLP", tau: float) -> None:
        """Polyak averaging, for a target network: θ′ ← τθ + (1 − τ)θ′."""
        self.parameters.detach().lerp_(source.parameters.detach(), tau)

    def numpy(self) -> np.ndarray:
        return self.parameters.detach().cpu().numpy().copy()
