"""One update of twin critics in fp32: raywm's, beside autograd with and without torch.compile."""

import argparse
import copy
import statistics
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from benchmarks.mppve_speed import descend, modules, seconds
from raywm.models.critics import TwinCritics

INPUTS, HIDDEN, ROWS, RATE, TAU = 20, 256, 256, 3e-4, 0.005  # Hopper's observation, and a plan of three actions


def with_autograd(critics: TwinCritics, compiled: bool) -> Callable[..., None]:
    online = modules(critics.online)
    target = copy.deepcopy(online).requires_grad_(False)
    adam = torch.optim.Adam(online.parameters(), RATE, fused=True)
    pairs = list(zip(target.parameters(), online.parameters(), strict=True))

    def loss(inputs: Tensor, ahead: Tensor, known: Tensor, discount: Tensor) -> Tensor:
        wanted = known + discount * torch.minimum(target[0](ahead), target[1](ahead))[:, 0]
        return torch.stack([(critic(inputs)[:, 0] - wanted).square().mean() for critic in online]).sum()

    measure = torch.compile(loss) if compiled else loss

    def update(*batch: Tensor) -> None:
        descend(adam, measure(*batch))
        for follower, leader in pairs:  # in place, as raywm does; `soft_update` is the authors' slower form
            follower.lerp_(leader.detach(), TAU)

    return update


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    batch = torch.randn(ROWS, INPUTS), torch.randn(ROWS, INPUTS), torch.randn(ROWS), torch.full((ROWS,), 0.97)
    critics = TwinCritics(INPUTS, (HIDDEN, HIDDEN), "relu", RATE, TAU, np.random.default_rng(0), "cpu", "fp32")
    forms = {
        "raywm": partial(critics.learn, *batch),
        "autograd": partial(with_autograd(critics, False), *batch),
        "torch.compile": partial(with_autograd(critics, True), *batch),
    }
    first = {name: seconds(form, clock=time.perf_counter) for name, form in forms.items()}
    # In turns, as the machine's speed drifts.
    rounds = [{name: seconds(form, 100, time.perf_counter) for name, form in forms.items()} for _ in range(9)]
    for name in forms:
        median = statistics.median(times[name] for times in rounds)
        print(f"{name:14} {1e3 * median:5.2f} ms an update, after {first[name]:.1f} s for the first")


if __name__ == "__main__":
    main()
