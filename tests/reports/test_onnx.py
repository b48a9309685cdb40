import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

from raywm import seeds
from raywm.models.world_model import Sizes, WorldModel
from raywm.policies.frames import FrameSettings
from raywm.policies.network import Network, NetworkSettings
from raywm.policies.normaliser import Normaliser
from raywm.policies.policy import Policy
from raywm.reports.onnx.export import to_onnx
from raywm.spaces import Actions, flatten, parts
from tests.toys import Spaces

VECTOR, UNIT = spaces.Box(-np.inf, np.inf, (5,), np.float64), spaces.Box(-1, 1, (3,))
KINDS = {"tensor(float)": np.float32, "tensor(double)": np.float64}


def make(observations, actions, inputs=None, statistics=None, vision=None, **settings):
    network = Network(NetworkSettings(**settings), inputs or spaces.flatdim(observations), Actions(actions).squashed)
    parameters = np.random.default_rng(0).normal(0, 0.4, network.size).astype(np.float32)
    return Policy(observations, actions, network, parameters, statistics, vision=vision)


def leaves(space, value, name):
    if not parts(space):
        return {name: np.asarray(value)}
    return {k: v for key, part in parts(space) for k, v in leaves(part, value[key], f"{name}.{key}").items()}


def check(policy, draw, tolerance=1e-4, rendered=None):
    """Two episodes as one batch in onnxruntime, against each alone in `Policy.act`."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(to_onnx(policy, rendered).SerializeToString(), options)
    inputs = {each.name: each for each in session.get_inputs()}
    shown, expected = [[draw() for _ in range(9)] for _ in range(2)], []
    for seed, episode in enumerate(shown):
        policy.reset(seed)
        expected.append([leaves(policy.action_space, policy.act(each), "action") for each in episode])
    feed = {"state": np.zeros((2, inputs["state"].shape[1]), np.float32)} if "state" in inputs else {}
    noise = seeds.EpisodeNoise(np.arange(2), seeds.Purpose.LATENT, 4)
    for step in range(9):
        rows = [leaves(policy.observation_space, episode[step], "observation") for episode in shown]
        feed |= {k: np.array([row[k] for row in rows], KINDS.get(inputs[k].type)) for k in rows[0] if k in inputs}
        if "noise" in inputs and step % policy.frames.action_repeat == 0:
            feed["noise"] = noise.next()
        outputs = dict(zip((each.name for each in session.get_outputs()), session.run(None, feed), strict=True))
        if "state" in feed:
            feed["state"] = outputs.pop("next_state")
        assert outputs.keys() == expected[0][step].keys()
        for name, batch in outputs.items():
            wanted = np.array([episode[step][name] for episode in expected])
            np.testing.assert_allclose(batch, wanted, atol=tolerance, strict=True)
    return inputs


@pytest.mark.parametrize("kind", ["linear", "mlp", "rnn", "lstm"])
@pytest.mark.parametrize(
    "more", [{}, {"hidden": (6, 4), "activation": "relu", "squash": "clip", "bias": False}, {"activation": "elu"}]
)
def test_every_network(kind, more):
    rng = np.random.default_rng(1)
    statistics = None if more else Normaliser.of(rng.normal(3, [1, 2, 0, 0.01, 5], (50, 5)))
    inputs = check(make(VECTOR, UNIT, statistics=statistics, kind=kind, **more), lambda: rng.normal(0.5, 1, 5))
    assert inputs["observation"].type == "tensor(float)"
    assert ("state" in inputs) == (kind in ("rnn", "lstm"))


@pytest.mark.parametrize("actions", Spaces.ACTIONS)
def test_every_space(actions):
    env = Spaces(actions)
    env.reset(seed=0)
    seen = Normaliser.of(np.array([flatten(env.observation_space, env.observation_space.sample()) for _ in range(50)]))
    check(make(env.observation_space, env.action_space, statistics=seen, kind="linear"), env.observation_space.sample)


def test_features_that_float32_would_blur_and_ones_that_are_not_finite():
    rng = np.random.default_rng(0)
    policy = make(VECTOR, UNIT, statistics=Normaliser.of(rng.normal(1e9, 1, (50, 5))))
    assert (
        check(policy, lambda: rng.normal(1e9, 1, 5) + np.array([0, 0, 0, np.inf, np.nan]))["observation"].type
        == "tensor(double)"
    )


RGB = spaces.Box(0, 255, (16, 16, 3), np.uint8)


@pytest.mark.parametrize(
    ("space", "actions", "frames", "features", "sample", "kind"),
    [
        (RGB, "uneven", {}, "zh", True, "linear"),
        (RGB, "discrete", {"action_repeat": 4}, "zch", True, "lstm"),
        (RGB, "nested", {"action_repeat": 2}, "zh", False, "rnn"),
        (RGB, "buttons", {}, "zh", False, "mlp"),
        (
            spaces.Box(0, 255, (60, 81, 4), np.uint8),
            "uneven",
            {"crop": (0.1, 0.9, 0, 1), "grey": True},
            "z",
            True,
            "linear",
        ),
        (spaces.Box(0, 1, (3, 24, 20)), "uneven", {}, "zh", True, "linear"),
        (
            spaces.Dict(a=VECTOR, b=spaces.Box(0, 255, (12, 40), np.uint8)),
            "uneven",
            {"key": "b"},
            "zh",
            False,
            "linear",
        ),
        (VECTOR, "uneven", {"source": "render"}, "zh", True, "linear"),
    ],
)
def test_world_models(space, actions, frames, features, sample, kind):
    actions, frames = Spaces.ACTIONS[actions], FrameSettings(size=16, **frames)
    model = WorldModel(Sizes(16, frames.shape[2], 8, 4, gym.spaces.flatdim(actions), 6, 2)).requires_grad_(False)
    model.v.posterior.weight *= 10  # so that z depends on the frame as much as on the noise
    vision = {"frames": frames.dump(), "features": tuple(features), "sample": sample, "model": model.tree()}
    policy = make(space, actions, 4 + 6 * (len(features) - 1), vision=vision, kind=kind)
    (shown := RGB if policy.needs_render else space).seed(0)
    # OpenCV rounds a resized frame in fixed point, so some pixels differ by one level.
    inputs = check(
        policy, shown.sample, 1e-4 if shown is RGB else 5e-3, shown.sample() if policy.needs_render else None
    )
    assert ("noise" in inputs) == sample
