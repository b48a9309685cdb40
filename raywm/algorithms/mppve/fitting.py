"""The ensemble of an MPPVE trial, and what it is fitted to."""

import numpy as np

from raywm import seeds
from raywm.algorithms.mppve.settings import MPPVEExperiment
from raywm.data.windows import Parts
from raywm.models.ensemble import Ensemble, Examples
from raywm.schedules import Clock, rate_at

POOR_HEAD = (
    "The learned termination head is wrong about most held-out endings. If the rule is known, set env.terminated."
)


def make_ensemble(settings: MPPVEExperiment, has_rule: bool, device: str, precision: str) -> Ensemble:
    dynamics = settings.dynamics
    observations = settings.described.inputs
    # A mean and a log-variance for each of (Δs, r), and a termination logit if no rule is known.
    outputs = 2 * (observations + 1) + (not has_rule)
    widths = (observations + settings.described.actions.size, *dynamics.hidden, outputs)
    rng = seeds.rng(settings.seed, seeds.Purpose.INIT, 1)
    rate = rate_at(dynamics.lr, Clock())
    return Ensemble(widths, dynamics.networks, rate, dynamics.weight_decay, rng, device, precision, dynamics.beta)


def examples_of(transitions: Parts, held_out: np.ndarray) -> Examples:
    changes = transitions.next_observations - transitions.observations
    return Examples(
        inputs=np.concatenate([transitions.observations, transitions.actions], 1),
        targets=np.concatenate([changes, transitions.rewards], 1),
        terminated=transitions.terminated,
        held_out=held_out,
    )
