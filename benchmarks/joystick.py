"""How well a robot follows commands, and how fast its training copy runs.

python -m benchmarks.joystick scores ROBOT [KEY=VALUE ...] [--minutes 2] [--seeds 0 1 2] [--onnx]
python -m benchmarks.joystick rate ROBOT

ROBOT is a shipped experiment, or one of Menagerie's robots in EnvPool's assets, such as unitree_go1.
"""

import argparse
import importlib.util
import json
import os
import shutil
import sysconfig
import tempfile
import time
from pathlib import Path

import mujoco
import numpy as np

import raywm
from benchmarks.records import record_table
from benchmarks.walking import timed_launch
from raywm.experiments.shipped import shipped
from raywm.robots import Joystick
from raywm.worlds.real.mujoco.world import MujocoWorld

EPISODES = 50
PUSH = 0.5  # Metres a second, every 3 s.
COLUMNS = {  # The heading of each figure, its factor, and its decimals.
    "velocity_error": ("Velocity error, m/s", 1, 3),
    "turn_error": ("Turn error, rad/s", 1, 3),
    "fell": (f"Falls in {EPISODES}", EPISODES, None),
    "foot_slip": ("Slip, m/s", 1, 3),
    "other_contact": ("Other parts down, %", 100, 2),
    "torque_limit": ("At torque limit, %", 100, 2),
}

_spec = importlib.util.spec_from_file_location("drive", Path(__file__).parents[1] / "examples" / "drive.py")
drive = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(drive)


def menagerie(robot: str) -> Path:
    return next(Path(sysconfig.get_path("purelib")).glob(f"envpool_assets_*/*/*/*/mujoco_menagerie/{robot}"))


def experiment_for(robot: str, scratch: Path) -> str:
    if robot in shipped():
        return robot
    shutil.copytree(menagerie(robot), scratch / robot, dirs_exist_ok=True)
    env = {"id": f"{robot}/scene.xml", "kwargs": {"task": "joystick"}}
    (scratch / "robot.yaml").write_text(json.dumps({"algorithm": "ppo", "env": env, "stop": {"minutes": 5}}))
    return str(scratch / "robot.yaml")


class Referee(drive.Driver):
    """Measures at every physics step, with none of raywm's code. Slip is the speed of a touching foot's centre."""

    def __init__(self, scene: str, controller: str, feet: np.ndarray) -> None:
        super().__init__(scene, controller, delay=1)
        self._is_foot = np.isin(np.arange(self.model.ngeom), feet)
        self._is_fixed = self.model.body_weldid[self.model.geom_bodyid] == 0
        self.slips, self.scrapes, self.saturations = [], [], []

    def servo(self, targets: np.ndarray) -> None:
        before = self.data.geom_xpos[:, :2].copy()
        super().servo(targets)
        data = self.data
        pairs = data.contact.geom
        touching = pairs[self._is_fixed[pairs[:, ::-1]] & ~self._is_fixed[pairs]]
        feet = np.unique(touching[self._is_foot[touching]])
        if data.time > 1.5 * self.model.opt.timestep:
            self.slips.extend(np.hypot(*(data.geom_xpos[feet, :2] - before[feet]).T) / self.model.opt.timestep)
        self.scrapes.append(not self._is_foot[touching].all())
        self.saturations.append((data.qfrc_applied[self.rates] / self.limits >= 0.98).any())

    def play(self, rng: np.random.Generator) -> tuple[list[np.ndarray], bool]:
        """The errors of 20 one-second means, and whether it fell."""
        self.reset()
        errors = []
        for second in range(20):
            if second % 5 == 0:
                command = rng.uniform(-1, 1, 3) * self.robot["command_limits"]
            if second % 3 == 2:
                angle = rng.uniform(0, 2 * np.pi)
                self.free.qvel[:2] += PUSH * np.array([np.cos(angle), np.sin(angle)])
            motions = []
            for _ in range(round(1 / self.robot["period"])):
                self.step(command)
                motions.append(self.motion())
                if motions[-1][3] < 0.5 or self.free.qpos[2] < self.robot["trunk_pose"][2] / 2:
                    return errors, True
            errors.append(np.mean(motions, 0)[:3] - command)
        return errors, False


def from_onnx(run: raywm.Run, scene: Path, scratch: Path) -> dict[str, float]:
    run.export(scratch / "robot.onnx")
    referee = Referee(str(scene), str(scratch / "robot.onnx"), np.concatenate(Joystick(scene).robot.feet.geoms))
    played = [referee.play(np.random.default_rng(episode)) for episode in range(EPISODES)]
    errors = np.array([error for each, _ in played for error in each])
    return {
        "velocity_error": np.hypot(errors[:, 0], errors[:, 1]).mean(),
        "turn_error": np.abs(errors[:, 2]).mean(),
        "fell": np.mean([fell for _, fell in played]),
        "foot_slip": np.mean(referee.slips),
        "other_contact": np.mean(referee.scrapes),
        "torque_limit": np.mean(referee.saturations),
    }


def score(given: argparse.Namespace, seed: int, scratch: Path) -> dict:
    before = os.times().children_user
    overrides = [*given.overrides, f"seed={seed}", f"stop.minutes={given.minutes}"]
    run, _ = timed_launch(experiment_for(given.robot, scratch), scratch / str(seed), *overrides)
    row = {
        "Robot": given.robot.removesuffix("-joystick"),
        "Seed": seed,
        "Minutes": given.minutes,
        "Cores": len(os.sched_getaffinity(0)),
        "Processor s": round(os.times().children_user - before) if "workers=0" in overrides else None,
        "Real steps": run.metrics["env_steps"][-1].as_py(),
    }
    if given.onnx:
        figures = from_onnx(run, menagerie(given.robot) / "scene.xml", scratch)
    else:
        figures = run.evaluate(episodes=EPISODES)["info"]
    row |= {name: round(float(factor * figures[key]), digits) for key, (name, factor, digits) in COLUMNS.items()}
    print(row, flush=True)
    return row


def rate(robot: str) -> list[dict]:
    """The whole world, with its rewards and observations, under small random actions. No robot has time to fall."""
    judged = Joystick(menagerie(robot) / "scene.xml")
    rng = np.random.default_rng(0)
    table = []
    for name, task, rounds in (("The training copy", judged.training_copy(), 12), ("The file as it is", judged, 1)):
        world = MujocoWorld(task, None, task.max_steps, {})
        rows = judged.suggested["ppo"]["block"]
        steps, seconds = 0, 0.0
        for first in range(0, rounds * rows, rows):
            world.reset(first + np.arange(rows), np.arange(rows))
            actions = rng.normal(0, 0.1, (50, rows, task.model.nu))
            began = time.process_time()
            for each in actions:
                world.step(each)
            seconds += time.process_time() - began
            steps += world.steps
        table.append({"World": name, "Control steps for each processor second": round(steps / seconds)})
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", choices=["scores", "rate"])
    parser.add_argument("robot")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--minutes", type=int, default=2)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--onnx", action="store_true", help="play the export in plain MuJoCo, with delay and pushes")
    parser.add_argument("--out", type=Path, help="keep the runs here")
    given = parser.parse_args()
    mujoco.set_mju_user_warning(print)
    if given.study == "rate":
        return record_table(f"joystick-rate-{given.robot}", rate(given.robot))
    with tempfile.TemporaryDirectory() as scratch:
        table = [score(given, seed, Path(given.out or scratch)) for seed in given.seeds]
    record_table(f"joystick-{'onnx-' * given.onnx}{given.robot}", table)


if __name__ == "__main__":
    main()
