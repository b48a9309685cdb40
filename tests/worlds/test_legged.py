"""Walking and standing from an MJCF file alone."""

import re
import shutil

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import raywm
from raywm import InputError
from raywm.worlds.real.mujoco.entry import shipped_robots
from raywm.worlds.robots.legged import Legged
from tests.helpers import held_out

ROBOTS = shipped_robots()
QUADRUPED = ROBOTS["raywm/quadruped.xml"].read_text()
TETRAHEDRON = "v 0 0 0\nv .05 0 0\nv 0 .05 0\nv 0 0 .05\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"


def play(env, action=0.0, steps=None, seed=0):
    """The observations, and the last step's info."""
    observations = [env.reset(seed=seed)[0]]
    for _ in range(steps or env.max_steps):
        observation, _, terminated, _, info = env.step(np.full(env.action_space.shape, action, np.float32))
        observations.append(observation)
        if terminated:
            break
    return np.array(observations), info


@pytest.mark.parametrize("robot", ROBOTS)
def test_doing_nothing_stands_for_twenty_seconds_and_does_not_walk(robot):
    standing = Legged(ROBOTS[robot], task="stand")
    assert standing.max_steps * standing.dt >= 20
    assert play(standing)[1]["is_success"]
    walking = play(Legged(ROBOTS[robot], seconds=2))[1]
    assert not walking["is_success"]
    assert abs(walking["speed"]) < 0.05


def test_an_episode_starts_from_the_home_keyframe():
    robot = Legged(QUADRUPED)
    robot.reset(seed=0)
    np.testing.assert_allclose(robot.data.qpos[7:], robot.model.key("home").qpos[7:])


def test_a_delayed_action_takes_effect_that_many_steps_later():
    moved, still = (play(Legged(QUADRUPED, action_delay=3), action, 5)[0] for action in (0.5, 0.0))
    assert (moved != still).any(1).tolist() == [False] * 4 + [True] * 2


def test_sensor_noise_has_the_size_asked_for_and_spares_the_clock():
    noisy, clean = (play(Legged(QUADRUPED, sensor_noise=noise), steps=100)[0] for noise in (0.1, 0))
    assert (noisy - clean)[:, :-2].std() == pytest.approx(0.1, rel=0.05)
    np.testing.assert_array_equal(noisy[:, -2:], clean[:, -2:])


def test_hard_pushes_topple_a_robot_that_does_nothing():
    assert play(Legged(QUADRUPED, task="stand", push=4, push_every=0.5))[1]["fell"]


@pytest.mark.parametrize(
    ("removed", "reason"),
    [
        (r"<actuator>.*</actuator>", "no actuator"),
        (r"<freejoint[^>]*>", "no free joint"),
        (r'<geom name="floor"[^>]*>', "no floor"),
    ],
)
def test_a_model_that_cannot_work_is_refused_with_the_reason(removed, reason):
    model = re.sub(rf"<keyframe>.*</keyframe>|{removed}", "", QUADRUPED, flags=re.DOTALL)
    with pytest.raises(InputError, match=reason):
        Legged(model)


def test_a_run_outlives_its_includes_meshes_and_textures(write, launch, tmp_path):
    folder = write(QUADRUPED, "robot.xml").parent
    (folder / "art").mkdir()
    (folder / "art" / "rock.obj").write_text(TETRAHEDRON)
    Image.new("RGB", (4, 4), "green").save(folder / "art" / "moss.png")
    assets = '<mesh name="rock" file="rock.obj"/><texture name="moss" type="2d" file="moss.png"/>'
    rock = '<worldbody><geom type="mesh" mesh="rock" pos="0 3 0"/></worldbody>'
    write(
        f'<mujoco><include file="robot.xml"/><compiler assetdir="art"/><asset>{assets}</asset>{rock}</mujoco>', "a.xml"
    )
    env = {"id": "a.xml", "kwargs": {"task": "stand", "seconds": 1}}
    run = launch({"algorithm": "es", "env": env, "workers": 0, "stop": {"iterations": 1}})
    shutil.rmtree(folder)

    assert held_out(run, 2)["info"]["is_success"] == 1
    run.video(tmp_path / "robot.gif", seconds=0.2)
    assert np.asarray(Image.open(tmp_path / "robot.gif").convert("RGB")).std() > 10
    run.export(tmp_path / "robot.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "robot.onnx")
    observation, _ = raywm.make_env(run).reset(seed=0)
    (action,) = session.run(None, {session.get_inputs()[0].name: np.float32([observation])})[0]
    np.testing.assert_allclose(action, run.policy().act(observation), atol=1e-5)


@pytest.mark.slow
def test_the_quadruped_learns_to_walk(tmp_path):
    run = raywm.launch("quadruped-walk", {"workers": 0, "stop.minutes": None, "stop.iterations": 90}, tmp_path / "run")
    assert held_out(run, 5)["info"]["distance"] > 10
