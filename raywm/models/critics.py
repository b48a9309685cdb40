"""Twin critics with their targets, for TD3 and for MPPVE."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from raywm.models.kernels import Activation, Adam
from raywm.models.stack import Stack, Tape, initial
from raywm.stored import Tree


class TwinCritics:
    """Their input is an observation followed by an action or a plan."""

    def __init__(
        self,
        inputs: int,
        hidden: Sequence[int],
        activation: Activation,
        rate: float,
        rng: np.random.Generator,
        device: str,
        precision: str,
    ) -> None:
        widths = (inputs, *hidden, 1)
        start = initial(widths, 2, rng)
        self.online, self.target = (Stack(widths, start, activation, device, precision) for _ in range(2))
        self._adam = Adam(self.online.parameters, rate)

    def bootstrap(self, inputs: Tensor) -> Tensor:  # [B, in] -> [B]
        return torch.minimum(*self.target(inputs)[..., 0])

    def update(self, inputs: Tensor, targets: Tensor) -> Tensor:  # [B, in], [B] -> [2, B]
        """A step on the sum of the two mean squared errors. Gives the errors."""
        tape: Tape = []
        errors = self.online(inputs, tape) - targets[:, None]
        self._adam.step(self.online.backward(tape, errors * (2 / len(targets))))
        self.online.changed()
        return errors[..., 0]

    def move_target(self, tau: float) -> None:
        self.target.follow(self.online, tau)

    def state(self) -> Tree:
        return {"online": self.online.numpy(), "target": self.target.numpy(), "adam": self._adam.state()}

    def load(self, state: Tree, precision: str) -> None:
        for stack, name in ((self.online, "online"), (self.target, "target")):
            stack.set_precision(precision)
            stack.assign(state[name])
        self._adam.load(state["adam"])
