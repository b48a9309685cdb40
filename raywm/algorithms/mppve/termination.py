"""How imagined episodes end."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from raywm import user_code
from raywm.errors import InputError
from raywm.worlds.real.description import RealWorld
from raywm.worlds.real.mujoco.rules import RULES, termination_rule

Rule = Callable[[Any], Any]  # From next observations [B, O] to flags [B], both arrays or both tensors.
KEY = "env.terminated"
TOLERANCE = 0.02  # The share of the endings that may differ, since float32 rounds at the boundary.


@dataclass(frozen=True)
class Termination:
    world: RealWorld
    learned: bool = False

    def rule(self) -> Rule | None:
        """The user's rule, or the task's own with the built environment's limits. None calls for a learned head."""
        env = self.world.env
        if env.terminated:
            return _checked(user_code.resolve(env.terminated, KEY), env.terminated)
        # A wrapper may change what the task's rule reads.
        if self.learned or env.id not in RULES or env.wrappers:
            return None
        return termination_rule(env.id, self.world.plain_env.unwrapped)


def _checked(function: Rule, name: str) -> Rule:
    def rule(observations: Any) -> Any:
        if not isinstance(observations, np.ndarray):  # The user's rule is in NumPy, so a GPU has to wait for it.
            return observations.new_tensor(rule(observations.cpu().numpy())) > 0
        try:
            flags = np.asarray(function(observations.copy()))
        except Exception as error:
            raise InputError(f"{name} failed on observations of shape {observations.shape}: {error!r}", KEY) from error
        if flags.shape not in ((len(observations),), (len(observations), 1)):
            raise InputError(f"{name} must give one flag for each of {len(observations)} rows, not {flags.shape}.", KEY)
        return flags.reshape(-1).astype(bool)

    return rule


def check_rule(rule: Rule, next_observations: np.ndarray, terminated: np.ndarray) -> None:
    """Refuse a rule that does not give the real flags."""
    flags = rule(next_observations)
    missed = int((terminated & ~flags).sum())
    invented = int((flags & ~terminated).sum())
    if missed + invented > 1 + TOLERANCE * terminated.sum():
        raise InputError(
            f"the termination rule does not fit the environment: in {len(flags):,} real steps it missed {missed} of "
            f"{terminated.sum()} endings, and saw {invented} that did not happen. Give a rule that fits, or use "
            "dynamics.termination: learned.",
            KEY,
        )
