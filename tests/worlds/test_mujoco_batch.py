import numpy as np
import pytest

from raywm.models.inference import LocalModels
from raywm.worlds.real.description import describe
from raywm.worlds.real.make import make_env
from raywm.worlds.real.mujoco.rules import RULES, termination_rule
from raywm.worlds.settings import EnvSettings, TaskSettings

SHORT = {f"include_{name}_in_observation": False for name in ("cinert", "cvel", "qfrc_actuator", "cfrc_ext")}
CASES = [(name, {}, None) for name in RULES] + [
    ("Hopper-v5", {"healthy_reward": 2.0, "healthy_angle_range": [-0.1, 0.1], "frame_skip": 3}, None),
    ("Walker2d-v5", {"exclude_current_positions_from_observation": False, "ctrl_cost_weight": 0.5}, None),
    ("Hopper-v5", {"terminate_when_unhealthy": False, "reset_noise_scale": 0.1}, None),
    ("Humanoid-v5", SHORT, None),
    ("Hopper-v5", {}, {"mass": {"torso": [0.5, 2]}, "friction": [0.5, 1], "gear": {"leg_joint": [0.5, 1]}}),
    ("HalfCheetah-v5", {}, {"direction": [-1, 1], "gravity": [0.5, 1.5], "oracle": True}),
    ("Humanoid-v5", {}, {"velocity": [0, 2], "mass": {"pelvis": [0.5, 2]}}),
    ("Ant-v5", {}, {"mass": [0.5, 2], "direction": [-1, 1]}),
]


@pytest.mark.parametrize(("name", "kwargs", "tasks"), CASES)
def test_it_follows_gymnasium_step_by_step(name, kwargs, tasks):
    settings, tasks = EnvSettings(id=name, kwargs=kwargs, max_steps=80), tasks and TaskSettings(**tasks)
    described, rng = describe(settings, tasks), np.random.default_rng(0)
    assert described.world.simulator_name == "mujoco.batch"
    world, envs = described.world.open(LocalModels()), [make_env(settings, tasks) for _ in range(3)]
    rule = termination_rule(name, envs[0].unwrapped)
    for seeds in (np.array([4, 8, 12]), np.array([16, 20, 24])):  # the second shows that nothing is left over
        live = envs
        starts = [
            e.reset(seed=int(s), options=tasks and {"task": e.task(s)})[0] for e, s in zip(envs, seeds, strict=True)
        ]
        assert np.array_equal(world.reset(seeds, seeds), starts)
        while live:
            actions = rng.uniform(-1, 1, (len(live), described.actions.size)).astype(np.float32)
            observations, rewards, terminated, truncated = world.step(actions)
            expected = [env.step(described.actions.legal(a))[:4] for env, a in zip(live, actions, strict=True)]
            expected = [np.array(each) for each in zip(*expected, strict=True)]
            assert np.array_equal(observations, expected[0])
            assert np.allclose(rewards, expected[1], atol=1e-5)
            assert (terminated.tolist(), truncated.tolist()) == (expected[2].tolist(), expected[3].tolist())
            assert np.array_equal(rule(observations), terminated)
            going = ~(terminated | truncated)
            live = [env for env, goes in zip(live, going, strict=True) if goes]
            if not going.all():
                world.keep(going)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"wrappers": ["ClipAction"]}, "it has wrappers"),
        ({"kwargs": {"width": 64}}, "kwargs width"),
        ({"simulator": "gymnasium"}, "env.simulator"),
    ],
)
def test_beyond_its_rules_the_general_path_is_used_and_named(settings, reason):
    described = describe(EnvSettings(id="Hopper-v5", **settings))
    assert described.world.simulator_name == "gymnasium"
    assert reason in described.note


STACK = {"id": "FrameStackObservation", "kwargs": {"stack_size": 3}}
DELAY = {"id": "DelayObservation", "kwargs": {"delay": 2}}
CLIP = {"id": "ClipReward", "kwargs": {"max_reward": 0.9}}
RESCALE = {"id": "RescaleAction", "kwargs": {"min_action": 0.0, "max_action": 3.0}}
ONBOARD = {"id": "FilterObservation", "kwargs": {"filter_keys": ["onboard"]}}


@pytest.mark.parametrize(
    ("env", "tasks", "tolerance"),
    [
        ({"id": "Hopper-v5", "wrappers": [RESCALE, "TimeAwareObservation", "ClipAction", STACK]}, None, 1e-5),
        ({"id": "Hopper-v5", "wrappers": [DELAY, CLIP]}, {"mass": [0.5, 2], "oracle": True}, 1e-5),
        ({"id": "raywm/quadruped.xml", "wrappers": ["ClipAction", STACK, CLIP]}, {"velocity": [0, 1]}, 0),
        ({"id": "raywm/quadruped.xml", "kwargs": {"task": "joystick"}, "wrappers": [ONBOARD, STACK]}, None, 0),
    ],
)
def test_wrappers_over_a_batch_give_gymnasiums_episodes(env, tasks, tolerance):
    def play(simulator):
        described = describe(EnvSettings(**env, max_steps=30, simulator=simulator), tasks and TaskSettings(**tasks))
        assert ("over a batch" in described.note) == (simulator == "auto")
        world, rng, steps = described.world.open(LocalModels()), np.random.default_rng(0), []
        for seeds in (np.array([4, 8]), np.array([12, 16, 20])):
            steps.append([world.reset(seeds, seeds), 0, False, False])
            live = np.ones(len(seeds), bool)
            while live.any():
                steps.append(world.step(rng.uniform(-1.5, 1.5, (live.sum(), described.actions.size)).astype("f4")))
                live = ~(steps[-1][2] | steps[-1][3])
                world.keep(live)
        return steps

    for batched, plain in zip(play("auto"), play("gymnasium"), strict=True):
        assert np.array_equal(batched[0], plain[0])
        assert np.allclose(batched[1], plain[1], rtol=0, atol=tolerance)
        assert np.array_equal(batched[2:], plain[2:])


@pytest.mark.parametrize("max_steps", [5, 1000], ids=["cut short", "fallen"])
def test_a_batch_gives_the_statistics_of_a_wrapped_episode(max_steps):
    described = describe(EnvSettings(id="Hopper-v5", wrappers=["RecordEpisodeStatistics"], max_steps=max_steps))
    assert "over a batch" in described.note
    world, seeds = described.world.open(LocalModels()), np.array([4, 8, 12])
    world.reset(seeds, seeds)
    totals, length = np.zeros(3), 0
    while len(totals):
        _, rewards, terminated, truncated = world.step(np.full((len(totals), 3), -0.1, "f4"))
        totals, length, ended = totals + rewards, length + 1, terminated | truncated
        for total, info in zip(totals[ended], world.info(np.flatnonzero(ended)), strict=True):
            assert (info["episode"]["r"], info["episode"]["l"]) == (pytest.approx(total), length)
            assert "x_position" in info
        world.keep(~ended)
        totals = totals[~ended]


@pytest.mark.parametrize(
    ("wrapper", "tasks"),
    [({"id": "MaxAndSkipObservation", "kwargs": {"skip": 2}}, None), (CLIP, TaskSettings(velocity=(0, 1)))],
)
def test_a_wrapper_that_a_batch_would_change_keeps_its_own_simulator(wrapper, tasks):
    assert "(lockstep)" in describe(EnvSettings(id="Hopper-v5", wrappers=[wrapper]), tasks).note
