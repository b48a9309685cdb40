"""Following commands: reading a robot, the training copy, the figures, and the controller in ONNX."""

import json
import re
import shutil
import subprocess
import sys

import mujoco
import numpy as np
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import raywm
from raywm import InputError
from raywm.reports import gait
from raywm.reports.page import report
from raywm.robots import Delay, Joystick, Robot, rewards
from raywm.runs.loading import load_plan
from raywm.worlds.real.mujoco.batch import BatchSim
from raywm.worlds.real.mujoco.entry import shipped_robots
from raywm.worlds.robots.legged import Legged
from tests.helpers import TESTS, held_out, last

QUADRUPED, HEXAPOD = (shipped_robots()[f"raywm/{name}.xml"].read_text() for name in ("quadruped", "hexapod"))
CUBE = "".join(f"v {x} {y} {z}\n" for x in (-0.02, 0.02) for y in (-0.02, 0.02) for z in (-0.02, 0.02))
CUBE += "f 1 2 4 3\nf 5 7 8 6\nf 1 5 6 2\nf 3 4 8 7\nf 1 3 7 5\nf 2 6 8 4\n"
TINY = {"envs": 8, "block": 4, "segment_steps": 8, "batch_size": 32, "eval": {"episodes": 1}, "workers": 0}


def urdf(hips, foot='<sphere radius="0.02"/>', knee=(-2.6, -0.6), y_up=False):
    """Straight legs of 0.4 m. Each has a hip that rolls and pitches, a knee, and a foot on a fixed joint."""

    def xyz(x, y, z):
        return f"{y} {z} {x}" if y_up else f"{x} {y} {z}"

    def link(name, mass, z, shape):
        inertia = '<inertia ixx="0.002" iyy="0.002" izz="0.002" ixy="0" ixz="0" iyz="0"/>'
        at = f'<origin xyz="{xyz(0, 0, z)}"/>'
        solid = f"<collision>{at}<geometry>{shape}</geometry></collision>"
        return f'<link name="{name}"><inertial>{at}<mass value="{mass}"/>{inertia}</inertial>{solid}</link>'

    def joint(parent, child, at, axis=None, ends=(-1.5, 1.5)):
        moves = f'<axis xyz="{xyz(*axis)}"/><limit lower="{ends[0]}" upper="{ends[1]}" effort="20"/>' if axis else ""
        links = f'<parent link="{parent}"/><child link="{child}"/><origin xyz="{xyz(*at)}"/>'
        return f'<joint name="{child}_joint" type="{"revolute" if axis else "fixed"}">{links}{moves}</joint>'

    ball = '<sphere radius="0.015"/>'
    parts = [link("base", 5, 0, '<sphere radius="0.06"/>')]
    for leg, (x, y) in enumerate(hips):
        parts += [link(f"hip{leg}", 0.3, 0, ball), joint("base", f"hip{leg}", (x, y, 0), (1, 0, 0))]
        parts += [link(f"thigh{leg}", 0.5, -0.1, ball), joint(f"hip{leg}", f"thigh{leg}", (0, 0, 0), (0, 1, 0))]
        parts += [
            link(f"shin{leg}", 0.2, -0.1, ball),
            joint(f"thigh{leg}", f"shin{leg}", (0, 0, -0.2), (0, 1, 0), knee),
        ]
        parts += [link(f"foot{leg}", 0.05, 0, foot), joint(f"shin{leg}", f"foot{leg}", (0, 0, -0.2))]
    return f'<robot name="robot">{"".join(parts)}</robot>'


FOUR = [(0.2, 0.1), (0.2, -0.1), (-0.2, 0.1), (-0.2, -0.1)]


def begun(task, count=1):
    sim = BatchSim(task.model, count, task.derived)
    return sim, task.begin_episodes(sim, [np.random.default_rng(row) for row in range(count)], [None] * count)


def play(task, steps, action=0.0):
    task.reset(seed=0)
    for _ in range(steps):
        *_, info = task.step(np.full(task.action_space.shape, action, np.float32))
    return info


def test_four_legs_trot_and_six_make_tripods():
    assert Joystick(QUADRUPED).controller.gait.phases.tolist() == [0, 0.5, 0.5, 0]
    hexapod = Joystick(HEXAPOD)
    assert hexapod.controller.gait.phases.tolist() == [0.5, 0, 0, 0.5, 0.5, 0]
    assert hexapod.controller.most_command[1] == 0  # Two joints a leg cannot step aside.
    np.testing.assert_array_equal(hexapod.robot.servos.limits, [[-8] * 12, [8] * 12])  # gear × ctrlrange


@pytest.mark.parametrize(
    "variant", [{}, {"y_up": True}, {"knee": (-3, 3)}, {"foot": '<mesh filename="package://dog/meshes/cube.obj"/>'}]
)
def test_a_urdf_stands_with_bent_knees_and_its_feet_below_its_hips(variant, tmp_path):
    for name, text in (("urdf/dog.urdf", urdf(FOUR, **variant)), ("meshes/cube.obj", CUBE)):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    task = Joystick(tmp_path / "urdf/dog.urdf", command=(0, 0, 0))
    robot = task.robot
    assert robot.feet.names == ["foot0", "foot1", "foot2", "foot3"]
    assert (robot.servos.limits[1] == 20).all()
    np.testing.assert_allclose(np.abs(robot.feet.home[:, :2]), np.abs(FOUR), atol=0.02)
    np.testing.assert_allclose(robot.servos.home.reshape(4, 3), [[0, 0.78, -1.57]] * 4, atol=0.06)
    assert not play(task, 30)["fell"]


def test_two_legs_take_turns(tmp_path):
    (tmp_path / "biped.urdf").write_text(urdf([(0, 0.1), (0, -0.1)], '<box size="0.1 0.05 0.02"/>', (0, 2)))
    task = Joystick(tmp_path / "biped.urdf")
    assert task.controller.gait.phases.tolist() == [0.5, 0]
    assert (task.robot.servos.home[[2, 5]] > 0.5).all()


def test_a_flat_foot_turns_with_the_command():
    legs = "".join(
        f"""<body pos="0 {y} 0"><joint axis="0 0 1"/><joint axis="1 0 0"/><joint/><geom fromto="0 0 0 .1 0 -.2"/>
        <body pos=".1 0 -.2"><joint/><geom fromto="0 0 0 -.1 0 -.2" contype="0"/><body pos="-.1 0 -.2">
        <joint name="ankle{y}"/><geom type="box" size=".08 .03 .03"/></body></body></body>"""
        for y in (0.1, -0.1)
    )
    spec = mujoco.MjSpec.from_string(
        f"""<mujoco><default><joint axis="0 1 0"/><geom type="capsule" size=".02" conaffinity="0"/></default><worldbody>
        <geom type="plane" size="0 0 1" conaffinity="1"/><body pos="0 0 .5"><freejoint/>
        <geom type="sphere" size=".1"/>{legs}</body></worldbody></mujoco>"""
    )
    for index, joint in enumerate(spec.joints[1:]):
        joint.name = f"joint{index}"
        spec.add_actuator(target=joint.name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
    task = Joystick(spec)
    gait = task.controller.gait
    # The right foot lands half-way through the stride, turned ahead by half of what the trunk will turn above it.
    hip_yaw = gait.pattern[gait.steps // 2, 3, 5]
    assert hip_yaw == pytest.approx(gait.steps * task.dt / 4, rel=0.1)


def test_a_urdf_can_also_walk_straight(write):
    assert not play(Legged(write(urdf(FOUR, knee=(-1, 1)), "dog.urdf"), task="stand"), 20)["fell"]


def test_keys_override_each_choice_and_the_notes_say_so():
    feet = ["rear_left_foot", "front_left_shin"]
    keys = {"feet": feet, "phases": [0.25, 0.75], "speed": 0.4, "home": {"front_left_knee": -1.55}}
    notes = "\n".join(Joystick(QUADRUPED, stiffness={"front_left_roll": 11}, damping=0.5, forward="-x", **keys).notes())
    for line in ("feet +rear_left_foot, front_left_shin", "phases +0.25, 0.75", "stiffness +11, 36", "damping +0.5\n"):
        assert re.search(line, notes)
    assert all(text in notes for text in ("facing its -x", "speed 0.4 m/s, sideways 0.16", "0, 0.8, -1.55"))


@pytest.mark.parametrize(
    ("removed", "keys", "reason"),
    [
        (r"<actuator>.*</actuator>", {}, "no actuator"),
        (r"<freejoint[^>]*>", {}, "no free joint"),
        (r'<geom name="floor"[^>]*>', {}, "no floor"),
        (r'<geom name="\w+_foot"[^>]*>', {}, "two feet or more"),
        (r'<position name="rear_left[^>]*>', {}, "the leg of rear_left_foot has no motor"),
        ("", {"feet": ["paw"]}, "no body 'paw'"),
        ("", {"feet": ["front_left_hip"]}, "no part of the robot that can touch"),
        ("", {"trunk": "front_left_hip"}, "has no free joint"),
        ("", {"phases": [0, 0.5]}, "a number for each foot"),
        ("", {"home": {"front_left_knee": 1}}, "outside the range"),
        ("", {"stiffness": {"elbow": 1}}, "no motor drives a joint 'elbow'"),
        ("", {"weights": {"slips": 1}}, "Did you mean slip"),
        ("", {"command": [3, 0, 0]}, "is beyond"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(removed, keys, reason):
    model = re.sub(rf"<keyframe>.*</keyframe>|{removed}", "", QUADRUPED, flags=re.DOTALL)
    with pytest.raises(InputError, match=reason):
        Joystick(model, **keys)


@pytest.mark.parametrize("kind", [Legged, Joystick])
def test_a_wall_in_the_way_gets_a_notice(kind):
    def warnings(x):
        wall = f'<worldbody><geom name="wall" type="box" pos="{x} 0 .5" size=".1 9 .5" conaffinity="1"/>'
        return [note for note in kind(QUADRUPED.replace("<worldbody>", wall)).notes() if note.startswith("Warning")]

    assert re.search(r"meets 'wall' after 1\.2 m", *warnings(1.5))
    assert warnings(30) == []


def test_a_servos_torque_is_the_documented_one_and_replaces_the_joints_damping():
    robot = Robot(HEXAPOD, stiffness=5, damping=0.3)
    data = mujoco.MjData(robot.model)
    data.qpos[2], data.qpos[7], data.qvel[6], data.ctrl[:2] = 1, 0.1, 2, (0.5, 9)
    mujoco.mj_forward(robot.model, data)
    np.testing.assert_allclose((data.qfrc_actuator + data.qfrc_passive)[6:8], [5 * 0.4 - 0.3 * 2, 8])


def test_servos_keep_a_rotors_inertia_and_drop_the_old_actuators_sensors():
    model = HEXAPOD.replace("<motor gear", '<motor armature="0.001" gear').replace(
        '<motor name="front_left_lift"', '<motor name="m"'
    )
    robot = Robot(model.replace("</mujoco>", '<sensor><actuatorfrc actuator="m"/></sensor></mujoco>'))
    np.testing.assert_allclose(robot.model.dof_armature[6:], 0.006 + 0.001 * 8**2)


def test_the_training_copy_is_cheap_and_varied_and_leaves_the_judged_model_alone():
    task = Joystick(QUADRUPED)
    cheap = task.training_copy()
    assert (cheap.model.opt.timestep, cheap.dt, task.model.opt.timestep) == (0.01, task.dt, 0.005)
    assert np.count_nonzero(cheap.model.geom_contype) == 4
    assert np.count_nonzero(task.model.geom_contype) == 5
    sim, _ = begun(cheap, 40)
    shares = sim.batch.expanded("body_mass")[:, 1] / task.model.body_mass[1]
    assert 0.8 <= shares.min() < 0.85 and 1.15 < shares.max() <= 1.2
    assert set(sim.memory.delay) == {0, 1}
    plain = Joystick(QUADRUPED, training=False)
    assert plain.training_copy() is plain


def test_the_training_copy_keeps_the_friction_of_the_feet():
    task = Joystick(QUADRUPED.replace('friction="0.9"', 'condim="6"'))
    assert task.training_copy().model.geom_condim.max() == 6


@pytest.mark.parametrize(("trains", "share"), [(False, 0), (True, 0.3)])
def test_only_training_reverses_its_commands(trains, share):
    task = Joystick(QUADRUPED).training_copy() if trains else Joystick(QUADRUPED)
    sim, _ = begun(task, 300)
    before = sim.memory.command.copy()
    sim.ages[:] = task.commands.every
    task.commands.update(sim)
    assert (sim.memory.command == -before).all(1).mean() == pytest.approx(share, abs=0.08)


@pytest.mark.parametrize("trains", [False, True])
def test_an_episode_has_the_same_bits_in_any_batch(trains):
    task = Joystick(QUADRUPED).training_copy() if trains else Joystick(QUADRUPED)

    def first_row(count):
        sim, _ = begun(task, count)
        steps = [task.step_episodes(sim, np.full((count, 12), 0.1, np.float32)) for _ in range(15)]
        return [np.append(observations[0], earned[0]) for observations, earned, _ in steps]

    np.testing.assert_array_equal(first_row(1), first_row(19))


def test_the_actor_cannot_tell_where_it_is_or_how_fast_it_goes():
    task = Joystick(QUADRUPED, sensor_noise=0, history=1)
    sim, _ = begun(task)
    before = task.observe(sim)
    sim.qpos[:, :7] = 3, 4, 1, 0.6, 0, 0, 0.8
    sim.qvel[:, :3] = 1, 0, 0
    task.measure(sim)
    after = task.observe(sim)
    np.testing.assert_allclose(after["onboard"], before["onboard"], atol=1e-12)
    np.testing.assert_allclose(after["privileged"][0, :3], [-0.28, -0.96, 0], atol=1e-12)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 4), st.booleans())
def test_what_is_sent_arrives_after_each_episodes_delay(steps, varies):
    sim, _ = begun(Legged(QUADRUPED), 5)
    delay = Delay(steps, 0 if varies else None)
    delay.start(sim, np.array([-1.0]))
    late = sim.memory.delay if varies else np.full(5, steps)
    for age in range(10):
        sim.ages[:] = age
        np.testing.assert_array_equal(delay(sim, np.full((5, 1), age))[:, 0], np.maximum(age - late, -1))


def test_reward_terms_have_their_worked_values():
    errors = np.array([[0.3, 0.4]])
    assert rewards.near(errors, 0.25) == pytest.approx(np.exp(-4))
    assert rewards.exact(errors, 0.25) == pytest.approx(np.exp(-2))
    assert rewards.beyond(errors, 0.25) == pytest.approx(0.2)
    assert rewards.slip(np.array([[[3, 4, 9], [7, 7, 7]]]), np.array([[0, 0.1]])) == pytest.approx(2.5)
    assert rewards.crowding(np.array([[[0, 0, 0], [0, 1, 5]]]), np.array([[0, 0, 0], [0, 2, 0]])) == pytest.approx(0.2)


def test_the_figures_of_a_robot_that_slides_on_ice():
    task = Joystick(QUADRUPED.replace('friction="0.9"', 'condim="1"'), command=(0, 0, 0), lift=1e-6, phases=[0] * 4)
    task.reset(seed=0)
    task.data.qvel[:] = 0
    task.data.qvel[:2] = 3, 4
    infos = [task.step(np.zeros(12))[-1] for _ in range(50)]
    expected = {"velocity_error": 5, "forward_error": 3, "sideways_error": 4, "foot_slip": 5, "turn_error": 0}
    assert {name: infos[-1][name] for name in expected} == pytest.approx(expected, abs=0.2)
    assert infos[-1]["other_contact"] == infos[-1]["torque_limit"] == 0


def test_a_robot_that_is_too_weak_to_stand_is_not_fit_for_hardware():
    info = play(Joystick(QUADRUPED.replace("-25 25", "-1 1"), stiffness=30), 50)
    assert info["torque_limit"] > 0.9
    assert info["other_contact"] > 0.3
    assert re.match("Not fit for hardware: falls .* other parts on the floor .* torque limit", gait.verdict(info))


def test_the_task_suggests_settings_and_the_experiments_own_come_first():
    plan = load_plan("quadruped-joystick", {"gamma": 0.5, "policy.activation": "relu"})
    first = plan.resolve({})
    assert (first.gamma, first.policy.activation) == (0.5, "relu")
    assert (first.envs, list(first.policy.hidden)) == (256, [128, 64])
    assert first.described.world.simulator.trains
    assert first.described.validation_world.simulator.exact


def test_an_algorithm_that_would_show_the_policy_what_is_privileged_is_refused():
    with pytest.raises(InputError, match="privileged=false"):
        load_plan("quadruped-joystick", {"algorithm": "es"}).check()


def test_the_onnx_file_gives_the_targets_that_training_did(launch, write, tmp_path):
    folder = write(urdf(FOUR, '<mesh filename="package://dog/cube.obj"/>'), "dog.urdf").parent
    write(CUBE, "cube.obj")
    env = {"id": "dog.urdf", "kwargs": {"task": "joystick", "seconds": 1, "history": 3, "sensor_noise": 0}}
    test = {"env": {"kwargs": {"stiffness": 5}}}
    run = launch({"algorithm": "ppo", "env": env, "test": test, "stop": {"iterations": 2}, **TINY})
    shutil.move(folder, tmp_path / "moved")
    run.export(tmp_path / "dog.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "dog.onnx")
    played, policy = raywm.make_env(run), run.policy()
    task = played.unwrapped
    robot = json.loads(session.get_modelmeta().custom_metadata_map["raywm.robot"])
    assert (robot["stiffness"], robot["period"]) == (task.robot.servos.stiffness.tolist(), 0.02)

    observation, _ = played.reset(seed=0)
    state = np.zeros((2, session.get_inputs()[-1].shape[1]), np.float32)
    for _ in range(30):
        data = task.data
        true = [data.qvel[3:6], -data.xmat[1, 6:], data.qpos[7:], data.qvel[6:], observation["onboard"][-5:-2]]
        names = ["gyro", "gravity", "joint_positions", "joint_velocities", "command"]
        inputs = {name: np.float32([value] * 2) for name, value in zip(names, true, strict=True)}
        targets, state = session.run(["targets", "next_state"], inputs | {"state": state})
        observation, *_ = played.step(policy.act(observation))
        np.testing.assert_allclose(targets[1], data.ctrl, atol=1e-4)

    script = [sys.executable, TESTS.parent / "examples/drive.py", "moved/dog.urdf", "dog.onnx", "--seconds", "1"]
    assert "1 s: forward" in subprocess.run(script, cwd=tmp_path, capture_output=True, text=True).stdout


def test_a_resume_gives_the_same_bits_and_the_report_shows_the_gait(launch, tmp_path):
    env = {"id": "raywm/quadruped.xml", "kwargs": {"task": "joystick", "seconds": 0.2}}
    experiment = {"algorithm": "ppo", "env": env, "tasks": {"mass": [0.9, 1.1]}, **TINY}
    whole, half = (launch(experiment | {"stop": {"iterations": count}}) for count in (4, 2))
    assert last(raywm.resume(half.path, {"stop.iterations": 4})) == last(whole)
    report([whole.path], tmp_path / "page.html", episodes=1)
    page = (tmp_path / "page.html").read_text()
    assert all(text in page for text in ("Foot slip", "Footfalls", "for hardware"))


@pytest.mark.slow
def test_the_quadruped_learns_to_follow_commands(tmp_path):
    overrides = {"workers": 0, "stop.minutes": None, "stop.env_steps": 2.5e5, "env.kwargs.seconds": 10}
    run = raywm.launch("quadruped-joystick", overrides, tmp_path / "run")
    info = held_out(run, 4)["info"]
    assert info["fell"] == 0
    assert info["velocity_error"] < 0.25  # Standing still gives 0.5, and the stride alone falls.
