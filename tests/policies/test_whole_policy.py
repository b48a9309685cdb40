"""A policy file gives back the network that was trained, and is played only where its spaces fit."""

import numpy as np
import pytest
import torch
from gymnasium import spaces as gym
from torch import nn

import raywm
from raywm import spaces
from raywm.policies.network import Network, NetworkSettings
from tests.helpers import toy

TORCH = """
import numpy as np
import torch
SHARED = np.random.default_rng().normal(size=(2, 2))

class Net(torch.nn.Module):
    def __init__(self, observation_space, outputs):
        super().__init__()
        self.head = torch.nn.Linear(2, outputs)
        drawn = torch.tensor(np.random.default_rng().normal(size=(2, 2)), dtype=torch.float32)
        {kept}

    def forward(self, x):
        return self.head(x @ {used})
"""
NUMPY = """
import numpy as np

class Net:
    def __init__(self, observation_space, outputs):
        self.shapes, self.memory = [(2, outputs)], []
        self.gain = np.random.default_rng().normal()

    def initial(self, rng):
        return [np.zeros(self.shapes[0])]

    def forward(self, parameters, x, memory):
        return self.gain * x @ parameters[0], []
"""


@pytest.mark.parametrize(
    "source",
    [
        TORCH.format(kept="self.features = drawn", used="self.features"),
        TORCH.format(kept="self.register_buffer('features', drawn, persistent=False)", used="self.features"),
        TORCH.format(kept="self.features = lambda: drawn", used="self.features()"),
        TORCH.format(kept="", used="torch.tensor(SHARED).float()"),
        NUMPY,
    ],
    ids=["tensor", "buffer", "closure", "global", "numpy"],
)
def test_a_network_that_the_seed_does_not_decide_is_refused(launch, write, tmp_path, source):
    write(source, "drawn.py")
    with pytest.raises(raywm.InputError, match="another network each time"):
        launch(toy(policy={"kind": "drawn.py:Net"}))
    assert not (tmp_path / "run0").exists()


class Features(nn.Module):
    def __init__(self, observation_space, outputs, gain=1.0, token=None):
        super().__init__()
        self.head = nn.Linear(4, outputs)
        self.gain = gain * len(token or "a")
        self.held = {"first": [torch.randn(2, 4)], "second": np.random.normal(size=4).astype(np.float32)}
        self.register_buffer("shift", torch.randn(4), persistent=False)

    def forward(self, x):
        return self.gain * self.head(x @ self.held["first"][0] + torch.from_numpy(self.held["second"]) + self.shift)


def saved(path, **kwargs):
    space = gym.Box(-1, 1, (2,))
    settings = NetworkSettings(kind=f"{__name__}:Features", kwargs=kwargs)
    network = Network(settings, 2, np.ones(2, bool), space)
    policy = raywm.Policy(space, space, network, network.initial(np.random.default_rng(0)) / 10)
    policy.save(path)
    return policy


def test_plain_tensors_and_arrays_are_saved(tmp_path):
    policy = saved(tmp_path / "a.safetensors")
    loaded = raywm.load_policy(tmp_path / "a.safetensors", network=Features(None, 2))
    assert loaded.act([0.3, -0.4]).tolist() == policy.act([0.3, -0.4]).tolist()


def test_a_module_that_computes_something_else_is_refused(tmp_path):
    saved(tmp_path / "a.safetensors")
    with pytest.raises(raywm.InputError, match="does not compute what"):
        raywm.load_policy(tmp_path / "a.safetensors", network=Features(None, 2, gain=1.1))


def test_an_argument_that_was_left_out_is_asked_for_if_it_matters(tmp_path):
    policy = saved(tmp_path / "a.safetensors", token="fake")
    with pytest.raises(raywm.InputError, match="leaves out token"):
        raywm.load_policy(tmp_path / "a.safetensors", network=Features)
    loaded = raywm.load_policy(tmp_path / "a.safetensors", network=Features, kwargs={"token": "fake"})
    assert loaded.act([0.3, -0.4]).tolist() == policy.act([0.3, -0.4]).tolist()


UNIT = gym.Box(-1, 1, (2,))


@pytest.mark.parametrize(
    ("trained", "offered", "difference"),
    [
        (UNIT, gym.Box(-1, 1, (2,), np.float64), None),
        (UNIT, gym.Box(0, 0.1, (2,)), "bounds"),
        (UNIT, gym.Box(-1, 1, (1, 2)), "shape"),
        (UNIT, gym.Box(-1, 1, (2,), np.int64), "kind"),
        (UNIT, gym.Discrete(2), "kind"),
        (gym.Discrete(2), gym.Discrete(2, start=1), "bounds"),
        (gym.MultiDiscrete([2, 3]), gym.MultiDiscrete([3, 2]), "bounds"),
        (gym.Dict(a=UNIT), gym.Dict(b=UNIT), "keys"),
        (gym.Dict(a=UNIT), gym.Dict(a=UNIT, b=UNIT), "keys"),
        (gym.Tuple([UNIT]), gym.Tuple([gym.Box(-2, 2, (2,))]), "bounds"),
    ],
)
def test_how_spaces_differ(trained, offered, difference):
    assert spaces.difference(trained, offered) == difference


def test_an_observation_may_have_keys_that_the_policy_does_not_read():
    assert spaces.difference(gym.Dict(a=UNIT), gym.Dict(a=UNIT, b=UNIT), spare_keys=True) is None


def test_another_environment_must_have_the_policys_spaces(launch, write, tmp_path):
    run = launch(toy(env={"id": "Pendulum-v1", "max_steps": 5}, stop={"iterations": 1}))
    narrow = {"id": "RescaleAction", "kwargs": {"min_action": 0, "max_action": 1}}
    other = str(write(toy(env={"id": "Pendulum-v1", "wrappers": [narrow]}), "other.yaml"))
    with pytest.raises(raywm.InputError, match="action spaces differ in bounds"):
        run.evaluate(env=other)
    with pytest.raises(raywm.InputError, match="action spaces differ in bounds"):
        run.video(tmp_path / "a.gif", env=other)
