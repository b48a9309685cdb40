"""The Critic seam, the categorical critic, and SAC and TD3 on either built-in one."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from raywm import stored
from raywm.algorithms.sac import losses as sac
from raywm.algorithms.td3 import losses as td3
from raywm.errors import InputError
from raywm.models.categorical_critic import categorical_target, project
from raywm.models.twin_critic import TwinCritic, td_loss, td_target
from tests.control import build, single_threaded, step, tiny  # noqa: F401
from tests.helpers import held_out

SUPPORT = torch.tensor([-1.0, 0, 1])


def test_the_losses_have_their_worked_values():
    t = torch.tensor
    assert td_target(t([1.0, 2]), t([0.5, 0]), t([[4.0, 9], [6, 7]])).tolist() == [3, 2]
    assert td_loss(t([[1.0, 2], [3, 2]]), t([1.0, 0])).item() == 2 + 4
    assert sac.soft_rewards(t([1.0]), t([0.5]), t([2.0]), t([-3.0])).tolist() == [4]
    assert sac.actor_loss(t([5.0]), t([-3.0]), t([2.0])).tolist() == [-11]
    assert td3.smoothed(t([0.75, 0]), t([0.5, -2]), 0.5).tolist() == [1, -0.5]
    assert td3.actor_loss(t([[-1.0, -3]]), t([[1.5], [-5]]), 0).item() == 2
    assert td3.actor_loss(t([[-1.0, -3]]), t([[1.5], [-5]]), 0.5).item() == 2 + 0.5 * 2 * (0 + 9) / 2


def test_the_categorical_target_follows_the_twin_with_the_lower_mean():
    sure_of_one, sure_of_zero = torch.tensor([[[-99.0, -99, 0]], [[-99.0, 0, -99]]])
    target = categorical_target(
        torch.tensor([0.25]), torch.tensor([0.5]), torch.stack([sure_of_one, sure_of_zero]), SUPPORT
    )
    torch.testing.assert_close(target, torch.tensor([[0, 0.75, 0.25]]))


@given(locations=st.lists(st.floats(-3, 3, width=32), min_size=3, max_size=3))
def test_a_projection_keeps_the_mass_and_the_clipped_mean(locations):
    mass = torch.tensor([[0.2, 0.3, 0.5]])
    projected = project(mass, torch.tensor([locations]), SUPPORT)[0]
    assert projected.sum().item() == pytest.approx(1)
    assert (projected @ SUPPORT).item() == pytest.approx(np.clip(locations, -1, 1) @ mass[0].numpy(), abs=1e-5)


@pytest.mark.parametrize("name", ["sac", "td3", "cem-rl", "mppve"])
def test_the_categorical_critic_resumes_bit_for_bit(name):
    critic = {"kind": "categorical"}
    straight, restored = build(name, steps=4, critic=critic), build(name, critic=critic)
    restored.load(
        stored.unpack("checkpoint", stored.pack("checkpoint", build(name, steps=3, critic=critic).state()), "")
    )
    step(restored)
    assert stored.pack("checkpoint", restored.state()) == stored.pack("checkpoint", straight.state())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sac", "td3"])
@pytest.mark.parametrize("kind", ["mlp", "categorical"])
def test_the_baselines_learn(launch, name, kind):
    rates = {"actor_lr": 5e-3, "critic_lr": 5e-3, "gamma": 0.8, "tau": 0.05}
    if name == "sac":
        rates["alpha"] = 0.01
    stop = {"env_steps": 1000, "iterations": None}
    run = launch(tiny(name, critic={"kind": kind}, random_steps=200, stop=stop, **rates))
    assert held_out(run, which="last")["mean"] > 16


class Forgetful(TwinCritic):
    def load(self, state):
        self.online.assign(state["online"])


class Detached(TwinCritic):
    def value(self, observations, actions, first_only):
        return super().value(observations, actions.detach(), first_only)


class Unscheduled:
    def __init__(self, spec):
        twins = TwinCritic(spec)
        self.learn, self.value, self.state, self.load = twins.learn, twins.value, twins.state, twins.load

    learn = value = state = load = print


def test_a_critic_that_cannot_change_its_rate_takes_a_number_and_no_schedule():
    critic = {"kind": f"{__name__}:Unscheduled"}
    assert "critic_loss" in step(build("sac", critic=critic, steps=2))
    settings = build("sac", critic=critic, critic_lr={"iterations": [[0, 1e-3], [5, 1e-4]]}).settings
    with pytest.raises(InputError, match=r"critic_lr.*needs a method set_lr"):
        settings.check_inputs(settings.described)


@pytest.mark.parametrize(("kind", "message"), [("Forgetful", "could not resume"), ("Detached", "no gradient")])
def test_a_faulty_critic_is_refused_before_training(launch, kind, message):
    with pytest.raises(InputError, match=message):
        launch(tiny("sac", critic={"kind": f"{__name__}:{kind}"}))
