"""One update of twin critics in fp32: raywm's, beside autograd with and without torch.compile."""

import argparse
import copy
import statistics
import time
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from raywm.models.critics import TwinCritics

INPUTS, HIDDEN, ROWS, RATE, TAU = 20, 256, 256, 3e-4, 0.005  # Hopper's observation, and a plan of three actions


def network() -> nn.Module:
    layers = nn.Linear(INPUTS, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 1)
    return nn.Sequential(*layers)


def with_autograd(compiled: bool) -> Callable[..., None]:
    online = nn.ModuleList([network(), network()])
    target = copy.deepcopy(online).requires_grad_(False)
    adam = torch.optim.Adam(online.parameters(), RATE, fused=True)
    pairs = list(zip(target.parameters(), online.parameters(), strict=True))

    def loss(inputs: Tensor, ahead: Tensor, known: Tensor, discount: Tensor) -> Tensor:
        wanted = known + discount * torch.minimum(target[0](ahead), target[1](ahead))[:, 0]
        return torch.stack([(critic(inputs)[:, 0] - wanted).square().mean() for critic in online]).sum()

    measure = torch.compile(loss) if compiled else loss

    def update(*batch: Tensor) -> None:
        adam.zero_grad()
        measure(*batch).backward()
        adam.step()
        for follower, leader in pairs:
            follower.lerp_(leader.detach(), TAU)

    return update


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    batch = torch.randn(ROWS, INPUTS), torch.randn(ROWS, INPUTS), torch.randn(ROWS), torch.full((ROWS,), 0.97)
    critics = TwinCritics(INPUTS, (HIDDEN, HIDDEN), "relu", RATE, TAU, np.random.default_rng(0), "cpu", "fp32")
    forms: dict[str, Callable[..., object]] = {
        "raywm": critics.learn,
        "autograd": with_autograd(False),
        "torch.compile": with_autograd(True),
    }

    def seconds(name: str, calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            forms[name](*batch)
        return (time.perf_counter() - start) / calls

    first = {name: seconds(name, 1) for name in forms}
    rounds = [{name: seconds(name, 100) for name in forms} for _ in range(9)]  # in turns, as the machine's speed drifts
    for name in forms:
        median = statistics.median(times[name] for times in rounds)
        print(f"{name:14} {1e3 * median:5.2f} ms an update, after {first[name]:.1f} s for the first")


if __name__ == "__main__":
    main()
