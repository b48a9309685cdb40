"""Dense layers and Adam, by the fastest route that the device has."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from raywm.stored import Tree

Activation = Literal["relu", "leaky_relu", "tanh", "swish"]
LEAK = 0.01
ACTIVATIONS = {"relu": torch.relu, "leaky_relu": functional.leaky_relu, "tanh": torch.tanh, "swish": functional.silu}
# oneDNN fuses the bias and the activation, and in fp32 is twice as fast as MKL on AMD processors.
_ONEDNN = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
_ONEDNN_BF16 = _ONEDNN and torch.ops.mkldnn._is_mkldnn_bf16_supported()
_WORTH = 400_000  # multiplications below which oneDNN's cost for a call outweighs its speed


def _suits_onednn(x: Tensor, weights: Tensor) -> bool:
    usable = _ONEDNN if x.dtype == torch.float32 else _ONEDNN_BF16
    return usable and x.is_cpu and weights.ndim == 2 and x.shape[0] * weights.numel() >= _WORTH


def dense(x: Tensor, weights: Tensor, bias: Tensor, activation: Activation | None = None) -> Tensor:
    """One layer, [B, in] by [in, out], or a stack of them."""
    if _suits_onednn(x, weights):
        scalars = [LEAK] if activation == "leaky_relu" else []
        return torch.ops.mkldnn._linear_pointwise(x, weights.T, bias, activation or "none", scalars, "")
    y = torch.addmm(bias, x, weights) if weights.ndim == 2 else torch.baddbmm(bias, x, weights)
    return ACTIVATIONS[activation](y) if activation else y


def product(a: Tensor, b: Tensor) -> Tensor:
    if a.shape[-1] == 1:
        return a * b
    if a.dtype == torch.float32 and _suits_onednn(a, b):
        return torch.ops.mkldnn._linear_pointwise(a, b.T, None, "none", [], "")
    return a @ b


def through(activation: Activation, gradient: Tensor, saved: Tensor) -> Tensor:
    """A gradient taken back through an activation. `saved` is its output, or for swish its input."""
    if activation == "relu":
        return torch.ops.aten.threshold_backward.default(gradient, saved, 0)
    if activation == "leaky_relu":
        return torch.ops.aten.leaky_relu_backward.default(gradient, saved, LEAK, True)
    if activation == "tanh":
        return torch.ops.aten.tanh_backward.default(gradient, saved)
    return torch.ops.aten.silu_backward.default(gradient, saved)


class Adam:
    """torch.optim.Adam's fused kernel on one flat tensor, without the optimiser's bookkeeping at every step."""

    def __init__(self, parameters: Tensor, rate: float) -> None:
        self._parameters, self._rate = parameters, rate
        self._one = parameters.new_ones(())  # adding a Python number takes several times as long
        self._state = {
            "mean": torch.zeros_like(parameters),
            "square": torch.zeros_like(parameters),
            "steps": parameters.new_zeros(()),
        }

    def step(self, gradient: Tensor) -> None:
        mean, square, steps = self._state.values()
        steps.add_(self._one)
        torch._fused_adam_(
            [self._parameters], [gradient], [mean], [square], [], [steps],
            lr=self._rate, beta1=0.9, beta2=0.999, weight_decay=0.0, eps=1e-8, amsgrad=False, maximize=False,
        )  # fmt: skip

    def state(self) -> Tree:
        return {name: value.cpu().numpy().copy() for name, value in self._state.items()}

    def load(self, state: Tree) -> None:
        for name, value in self._state.items():
            value.copy_(torch.tensor(state[name]).reshape(value.shape))
