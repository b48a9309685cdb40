"""Adam (Kingma and Ba 2015) on one flat tensor."""

import torch
from torch import Tensor

from raywm.stored import Tree


class Adam:
    """torch.optim.Adam's fused kernel, without the optimiser's bookkeeping, which takes as long as a small update."""

    def __init__(self, parameters: Tensor, rate: float) -> None:
        self._parameters = parameters
        self._values = parameters.detach()
        self.rate = rate
        self._one = self._values.new_ones(())  # Adding a Python number takes several times as long.
        self._state = {
            "mean": torch.zeros_like(self._values),
            "square": torch.zeros_like(self._values),
            "steps": self._values.new_zeros(()),
        }

    def minimise(self, loss: Tensor, max_norm: float | None = None) -> None:
        """One step down the gradient of `loss`, which is first shortened to `max_norm` if that is given."""
        (gradient,) = torch.autograd.grad(loss, self._parameters)
        if max_norm is not None:
            gradient = gradient * (max_norm / (gradient.norm() + 1e-6)).clamp(max=1)
        self.step(gradient)

    def step(self, gradient: Tensor) -> None:
        mean, square, steps = self._state.values()
        steps.add_(self._one)
        torch._fused_adam_(
            [self._values], [gradient.contiguous()], [mean], [square], [], [steps],
            lr=self.rate, beta1=0.9, beta2=0.999, weight_decay=0.0, eps=1e-8, amsgrad=False, maximize=False,
        )  # fmt: skip
        # The fused kernel leaves the tensor's version as it was, and the MLP's kernels watch that for changes.
        torch.autograd.graph.increment_version(self._values)

    def state(self) -> Tree:
        return {name: value.cpu().numpy().copy() for name, value in self._state.items()}

    def load(self, state: Tree) -> None:
        for name, value in self._state.items():
            value.copy_(torch.tensor(state[name]).reshape(value.shape))
