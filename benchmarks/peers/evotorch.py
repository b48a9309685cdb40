"""EvoTorch's PGPE with ClipUp, on `VecGymNE`, which `benchmarks.es_speed` finds faster than `GymNE`.

EvoTorch has no settings for these three tasks. These are for the nearest that it has, Walker2d: `walker` in its
examples/scripts/rl_clipup.py.
"""

import random

import numpy as np
import ray
import torch
from evotorch.algorithms import PGPE
from evotorch.neuroevolution import VecGymNE

from benchmarks.peers.referee import CORES, Act, Referee, run

MAX_SPEED = 0.015


def pgpe(referee: Referee) -> None:
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(referee.seed)
    torch.set_num_threads(1)  # each core has an actor
    ray.init("local", num_cpus=CORES, include_dashboard=False, log_to_driver=False)
    problem = VecGymNE(
        referee.task,
        "Linear(obs_length, act_length)",
        observation_normalization=True,
        decrease_rewards_by=1.0 if referee.task == "Hopper-v5" else None,  # the bonus for staying alive
        num_actors=CORES,
    )
    search = PGPE(
        problem,
        popsize=100,
        popsize_max=800,
        num_interactions=75_000,
        radius_init=15 * MAX_SPEED,
        center_learning_rate=0.75 * MAX_SPEED,
        stdev_learning_rate=0.1,
        stdev_max_change=0.2,
        optimizer="clipup",
        optimizer_config={"max_speed": MAX_SPEED, "momentum": 0.9},
    )

    def policy() -> Act:
        module = problem.to_policy(search.status["center"]).double()  # as its observation statistics are
        return lambda observations: module(torch.as_tensor(observations)).detach().numpy()

    problem.all_remote_problems().get_observation_stats()  # waits for the actors, whose start is not training
    referee.begin()
    while True:
        search.step()
        referee.tick(problem.interaction_count, policy)


if __name__ == "__main__":
    run(pgpe=pgpe)
