"""What CEM-RL and MPPVE both promise."""

import pytest

from raywm import stored
from raywm.errors import InputError
from raywm.experiments.shipped import FOLDER
from raywm.runs.loading import load_plan
from tests.control import build, single_threaded, step  # noqa: F401

BOTH = pytest.mark.parametrize("name", ["cem-rl", "mppve"])


def packed(algorithm):
    return stored.pack("checkpoint", algorithm.state())


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("cem-rl", {"search": {"elitism": True}, "replay_size": 100}),
        ("cem-rl", {"update_style": "scaled", "action_noise": 0.1, "precision": "bf16"}),
        ("mppve", {"replay_size": 15}),
        ("mppve", {"env": "Hopper-v5", "precision": "bf16"}),
        ("mppve", {"env": "tests.toys:Untidy", "plan_length": 1}),
    ],
)
def test_a_restored_algorithm_goes_on_bit_for_bit_whatever_was_evaluated(name, changes):
    straight = packed(build(name, steps=8, **changes))
    saved = packed(build(name, steps=6, **changes))
    restored = build(name, **changes)
    restored.load(stored.unpack("checkpoint", saved, "a test"))
    for _ in range(2):
        step(restored)
        restored.evaluate()
    assert packed(restored) == straight != saved


@BOTH
def test_a_loaded_state_keeps_its_precision_and_takes_new_rates(name):
    saved = packed(build(name, steps=3, precision="fp32"))
    same, slower = build(name), build(name, critic_lr=1e-5)
    for each in (same, slower):
        each.load(stored.unpack("checkpoint", saved, "a test"))
        step(each)
    assert packed(same) == packed(build(name, steps=4, precision="fp32")) != packed(slower)


@BOTH
@pytest.mark.parametrize("actions", ["uneven", "matrix", "scalar"])
def test_dict_observations_and_any_bounded_box(name, actions):
    algorithm = build(name, "tests.toys:Spaces", {"actions": actions}, steps=3)
    assert algorithm.described.action_space.contains(
        algorithm.policy().act(algorithm.described.observation_space.sample())
    )


@BOTH
def test_other_spaces_are_refused(name):
    for actions in ("unbounded", "half_bounded", "integer", "discrete", "buttons", "nested"):
        with pytest.raises(InputError, match="finite bounds" if "bounded" in actions else "bounded Box"):
            build(name, "tests.toys:Spaces", {"actions": actions})
    with pytest.raises(InputError, match="pixels"):
        build(name, "Pixels")


@pytest.mark.parametrize(
    "path", sorted([*FOLDER.glob("*-mppve.yaml"), *FOLDER.glob("*-cem-rl.yaml")]), ids=lambda p: p.stem
)
def test_shipped_experiments_fit_their_tasks(path):
    assert 0 < load_plan(path.stem).check()[1].memory < 6 * 2**30


@BOTH
def test_a_resume_in_another_precision_says_so(name):
    algorithm = build(name, precision="fp32")
    algorithm.load(build(name, steps=1).state() | {"precision": "bf16"})
    assert "from bf16 to fp32" in step(algorithm)["warnings"][0]


@pytest.mark.parametrize(
    ("name", "key"),
    [
        *((name, key) for name in ("sac", "td3", "cem-rl", "mppve") for key in ("actor_lr", "critic_lr")),
        ("sac", "alpha_lr"),
        ("mppve", "dynamics"),
    ],
)
def test_every_learning_rate_follows_a_schedule(name, key):
    def learned(rate):
        return packed(build(name, steps=3, **{key: {"lr": rate} if key == "dynamics" else rate}))

    # The schedule has fallen before the first update.
    assert learned({"env_steps": [[0, 0.5], [5, 1e-3]]}) == learned(1e-3) != learned(2e-3)
