"""Twin critics with their targets, for TD3 and for MPPVE."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from raywm.models.graphs import Graphs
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
        tau: float,
        rng: np.random.Generator,
        device: str,
        precision: str,
    ) -> None:
        widths = (inputs, *hidden, 1)
        start = initial(widths, 2, rng)
        self.online, self.target = (Stack(widths, start, activation, device, precision) for _ in range(2))
        self._adam, self._tau, self._graphs = Adam(self.online.parameters, rate), tau, Graphs()

    def learn(self, inputs: Tensor, ahead: Tensor, known: Tensor, discount: Tensor, follow: bool = True) -> Tensor:
        """A step toward `known` + `discount` · min Q'(`ahead`), all of B rows. Gives the errors [2, B].

        With `follow`, the targets then move toward the critics.
        """
        return self._graphs.run(self._step_and_follow if follow else self._step, inputs, ahead, known, discount)

    def _step(self, inputs: Tensor, ahead: Tensor, known: Tensor, discount: Tensor) -> Tensor:
        targets = known.addcmul(discount, torch.minimum(*self.target(ahead)[..., 0]))
        tape: Tape = []
        errors = self.online(inputs, tape) - targets[:, None]
        self._adam.step(self.online.backward(tape, errors * (2 / len(targets))))  # the sum of two mean squares
        self.online.changed()
        return errors[..., 0]

    def _step_and_follow(self, *batch: Tensor) -> Tensor:
        errors = self._step(*batch)
        self.target.follow(self.online, self._tau)
        return errors

    def state(self) -> Tree:
        return {"online": self.online.numpy(), "target": self.target.numpy(), "adam": self._adam.state()}

    def load(self, state: Tree, precision: str) -> None:
        for stack, name in ((self.online, "online"), (self.target, "target")):
            stack.set_precision(precision)
            stack.assign(state[name])
        self._adam.load(state["adam"])
        self._graphs = Graphs()
