"""The algorithms' side of the Critic seam: building a critic, trying it out, and storing its state."""

import copy
import traceback
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from raywm import user_code
from raywm.data.logs import Log
from raywm.errors import InputError
from raywm.models.critic import Critic, CriticBatch, CriticSpec
from raywm.models.torch_state import seeded
from raywm.schedules import Clock, Rate, Schedule
from raywm.stored import Tree

KEY = "critic.kind"
TRIAL_ROWS = 7  # An odd batch size, which no other axis of a critic's output is likely to have.
SHOWN_STEPS = 100_000
_TENSOR = "torch.Tensor"
_ITEMS = "dict.items"


@dataclass(frozen=True)
class CriticFactory:
    """All that is needed to build a critic, in the learner or on a worker."""

    reference: str  # Names the class.
    spec: CriticSpec
    kwargs: dict[str, Any]
    seed: int

    def build(self) -> Critic:
        # The copies make every build alike, whatever a critic draws from the generator or does to its arguments.
        spec, kwargs = copy.deepcopy((self.spec, self.kwargs))
        with seeded(self.seed, spec.device):
            return user_code.instantiate(self.reference, Critic, KEY, spec, **kwargs)


def follow_schedule(critic: Critic, lr: Rate, clock: Clock) -> None:
    if not isinstance(lr, Schedule):
        return
    if not hasattr(critic, "set_lr"):
        raise InputError(f"is a schedule, so {type(critic).__name__} needs a method set_lr(lr).", "critic_lr")
    critic.set_lr(lr.at(clock))


def show_rewards(critic: Critic, rewards: np.ndarray, ended: bool) -> None:
    if hasattr(critic, "observe"):
        critic.observe(rewards[np.isfinite(rewards)], ended)


def show_log(critic: Critic, log: Log, survival_bonus: float) -> None:
    """Some steps are enough to show the size of the rewards."""
    shown = Log(log.layout, log.rows[:SHOWN_STEPS], log.firsts[log.firsts < SHOWN_STEPS])
    for episode in shown.episodes():
        show_rewards(critic, episode.rewards.astype(np.float64) - survival_bonus, ended=True)


def snapshot(critic: Critic) -> Tree:
    """A copy of the critic's state, in the form that checkpoints and jobs hold."""
    return _encode(critic.state())


def restore(critic: Critic, state: Tree) -> None:
    critic.load(_decode(state))


def _encode(value: Any) -> Any:
    """Torch's `state_dict`s hold tensors and integer keys, and a stored tree can hold neither."""
    if isinstance(value, Tensor):
        tensor = value.float() if value.dtype == torch.bfloat16 else value
        return {_TENSOR: tensor.detach().cpu().numpy().copy()}
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: _encode(each) for key, each in value.items()}
    if isinstance(value, dict):
        return {_ITEMS: _encode(list(value.items()))}
    if isinstance(value, list | tuple):
        return [_encode(each) for each in value]
    if value is None or isinstance(value, int | float | str | np.generic):
        return value
    raise InputError(
        f"state() holds a {type(value).__name__}, which a checkpoint cannot store. Give dicts and lists of tensors, "
        "arrays, numbers and text, as state_dict() does.",
        KEY,
    )


def _decode(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.copy()  # An array that came through Ray is read-only.
    if isinstance(value, list):
        return [_decode(each) for each in value]
    if not isinstance(value, dict):
        return value
    if _TENSOR in value:
        return torch.tensor(value[_TENSOR])
    if _ITEMS in value:
        return dict(_decode(value[_ITEMS]))
    return {key: _decode(each) for key, each in value.items()}


def try_out(factory: CriticFactory, lr: Rate) -> None:
    """Find a critic's faults before the warm-up, by calling each method on made-up transitions."""
    name = factory.reference
    try:
        follow_schedule(factory.build(), lr, Clock())
        fault = _first_fault(factory)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{name} failed on a trial batch:\n{traceback.format_exc(limit=-3)}", KEY) from error
    if fault:
        raise InputError(f"{name} {fault}", KEY)


def _first_fault(factory: CriticFactory) -> str | None:
    critic = factory.build()
    twin = factory.build()
    with seeded(0):
        observations = torch.randn(2, TRIAL_ROWS, factory.spec.observations)
        actions = torch.randn(2, TRIAL_ROWS, factory.spec.actions).tanh()
        rewards = torch.randn(TRIAL_ROWS)
    discounts = torch.full_like(rewards, factory.spec.gamma)
    batch = CriticBatch(observations[0], actions[0], rewards, discounts, observations[1], actions[1])

    def learn(learner: Critic) -> Any:
        with seeded(0):
            return learner.learn(batch, True)

    def value(learner: Critic, actions: Tensor, first_only: bool = False) -> Any:
        with seeded(0):
            return learner.value(batch.observations, actions, first_only)

    show_rewards(critic, rewards.double().numpy(), True)
    loss = learn(critic)
    if not isinstance(loss, Tensor) or loss.ndim:
        return f"must give its loss from learn() as a tensor of one number, not {_describe(loss)}."
    for first_only in (False, True):
        varied = batch.actions.clone().requires_grad_()
        values = value(critic, varied, first_only)
        if not isinstance(values, Tensor) or values.shape[1:] != (TRIAL_ROWS,):
            return (
                f"must give [estimates, batch] from value(). For a batch of {TRIAL_ROWS} it gave {_describe(values)}."
            )
        if not values.requires_grad or torch.autograd.grad(values.sum(), varied, allow_unused=True)[0] is None:
            return "gives a value() with no gradient in the actions, so no actor could learn from it."

    restore(twin, snapshot(critic))
    learn(critic)
    learn(twin)
    if not torch.allclose(value(critic, batch.actions), value(twin, batch.actions), rtol=0, atol=0, equal_nan=True):
        return (
            "learns differently after load(state()), so its runs could not resume. Put its targets and its optimiser "
            "in the state too, and draw random numbers from torch."
        )
    return None


def _describe(given: Any) -> str:
    return f"shape {list(given.shape)}" if isinstance(given, Tensor) else f"a {type(given).__name__}"
