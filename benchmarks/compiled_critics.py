"""One update of twin critics in fp32: raywm's, beside torch.nn with and without torch.compile."""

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
from benchmarks.records import record_table
from raywm.models.critic import CriticBatch, CriticSpec
from raywm.models.twin_critic import TwinCritic

OBSERVATIONS, ACTIONS = 11, 9  # Hopper's, with a plan of three actions.
HIDDEN, ROWS, RATE, TAU = 256, 256, 3e-4, 0.005


def with_modules(critics: TwinCritic, compiled: bool) -> Callable[..., None]:
    online = modules(critics.online)
    target = copy.deepcopy(online).requires_grad_(False)
    adam = torch.optim.Adam(online.parameters(), RATE, fused=True)
    pairs = list(zip(target.parameters(), online.parameters(), strict=True))

    def loss(*tensors: Tensor) -> Tensor:
        batch = CriticBatch(*tensors)
        inputs = torch.cat([batch.observations, batch.actions], 1)
        next_inputs = torch.cat([batch.next_observations, batch.next_actions], 1)
        wanted = batch.rewards + batch.discounts * torch.minimum(target[0](next_inputs), target[1](next_inputs))[:, 0]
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
    observations, actions = torch.randn(2, ROWS, OBSERVATIONS), torch.randn(2, ROWS, ACTIONS)
    discounts = torch.full((ROWS,), 0.97)
    batch = CriticBatch(observations[0], actions[0], torch.randn(ROWS), discounts, observations[1], actions[1])
    rng = np.random.default_rng(0)
    critics = TwinCritic(CriticSpec(OBSERVATIONS, ACTIONS, (HIDDEN, HIDDEN), "relu", RATE, TAU, 0.99, rng))
    forms = {
        "raywm": partial(critics.learn, batch, True),
        "torch.nn": partial(with_modules(critics, False), *batch),
        "torch.compile": partial(with_modules(critics, True), *batch),
    }
    first = {name: seconds(form, clock=time.perf_counter) for name, form in forms.items()}
    # In turns, as the machine's speed drifts.
    rounds = [{name: seconds(form, 100, time.perf_counter) for name, form in forms.items()} for _ in range(9)]
    table = [
        {
            "Form": name,
            "An update, ms": round(1e3 * statistics.median(times[name] for times in rounds), 2),
            "The first update, s": round(first[name], 1),
        }
        for name in forms
    ]
    record_table("compiled_critics", table)


if __name__ == "__main__":
    main()
