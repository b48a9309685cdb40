"""Settings of `algorithm: sac`."""

from dataclasses import replace
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from raywm.algorithms.off_policy.settings import BaselineExperiment, StepwiseExperiment, Updates
from raywm.data.windows import Windows
from raywm.errors import InputError
from raywm.policies.policy import Policy
from raywm.schedules import Rate
from raywm.stored import Tree
from raywm.worlds.real.description import EnvDescription


class SoftExperiment(StepwiseExperiment):
    """What SAC and MPPVE have in common."""

    alpha: NonNegativeFloat = 1.0
    """The weight of entropy, at the start or for good. 0.01 with a categorical critic or `policy.init`."""
    alpha_lr: Rate = 3e-4
    """The learning rate of log α."""
    tune_alpha: bool = True
    """Tune α so that the entropy of a step is `target_entropy`."""
    target_entropy: float | Literal["auto"] = "auto"
    """For one step, in the environment's action units. `auto` is −1 for each action, once scaled to [-1, 1]."""
    normalise: bool = False
    """Standardise the observations that the actor and the critic see, by the replay's statistics at each iteration."""
    actor_grad_clip: PositiveFloat | None = None
    """The largest norm of the actor's gradient."""

    @classmethod
    def defaults_for(cls, saved: Policy, given: Tree) -> Tree:
        return super().defaults_for(saved, given) | {"alpha": 0.01}

    @model_validator(mode="before")
    @classmethod
    def _alpha_suits_the_critic(cls, given: Any) -> Any:
        """The categorical critic's α is in units of a whole return, where 1 would drown the rewards."""
        critic = given.get("critic") if isinstance(given, dict) else None
        if isinstance(critic, dict) and str(critic.get("kind")).strip().lower() == "categorical":
            return {"alpha": 0.01} | given
        return given

    @model_validator(mode="after")
    def _alpha_can_move(self) -> Self:
        if self.tune_alpha and not self.alpha:
            raise InputError("cannot be tuned from 0. Raise it, or set tune_alpha: false.", "alpha")
        return self

    @property
    def rewards_in_target(self) -> int:
        """The steps whose rewards a critic's target sums, before it trusts a value."""
        return 1

    def step_entropy(self, described: EnvDescription) -> float:
        """The target for one step's actions, scaled to [-1, 1]."""
        actions = described.actions
        if self.target_entropy == "auto":
            return -actions.size
        return self.target_entropy - float(np.log(actions.half_range[actions.half_range > 0]).sum())


class SACExperiment(SoftExperiment, BaselineExperiment):
    policy_delay: Updates = 1
    """Critic updates for each update of the actor."""
    return_steps: int = Field(1, ge=1, le=100)
    """Rewards in a critic's target. More carry news of a fall back sooner, but are biased toward earlier policies."""

    structural: ClassVar[tuple[str, ...]] = (*BaselineExperiment.structural, "normalise", "return_steps")

    @property
    def rewards_in_target(self) -> int:
        return self.return_steps

    def windows(self, layout: Windows) -> Windows:
        """Of the rows that the targets are made from."""
        return replace(layout, steps=self.return_steps)

    def replay_width(self, layout: Windows) -> int:
        return layout.width + (self.windows(layout).traced_width if self.return_steps > 1 else 0)
