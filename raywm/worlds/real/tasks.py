"""Families of tasks: from the environment's `sample_task`, or from ranges of MuJoCo fields and goals."""

from dataclasses import fields, is_dataclass
from typing import Any, cast

import gymnasium as gym
import numpy as np

from raywm import seeds, spaces
from raywm.errors import InputError, nearest
from raywm.worlds.settings import TaskSettings

# The model arrays that each factor scales, and the columns of them.
_SCALED: dict[str, dict[str, Any]] = {
    "mass": {"body_mass": ..., "body_inertia": ...},
    "friction": {"geom_friction": 0},
    "gear": {"actuator_gear": ...},
}


def task_vector(task: Any) -> np.ndarray:
    if is_dataclass(task):
        task = [getattr(task, each.name) for each in fields(task)]
    if isinstance(task, dict | list | tuple):
        return np.concatenate([task_vector(part) for part in (task.values() if isinstance(task, dict) else task)])
    try:
        return np.asarray(task, np.float64).reshape(-1)
    except (TypeError, ValueError):
        raise InputError(
            f"the oracle needs tasks made of numbers, and this one holds {task!r}.", "tasks.oracle"
        ) from None


def goal_gain(velocity: Any, direction: Any, target: Any) -> Any:
    """What stands in for the forward velocity in the reward."""
    return velocity * direction if target is None else -np.abs(velocity - target)


def _gear_names(model: Any) -> list[str]:
    """Each output of an actuator goes by its joint's name. One on a tendon or a site has only the actuator's."""
    from raywm.worlds.robots.actuators import driven_joint

    names = []
    for actuator in range(model.nactuator):
        joint = driven_joint(model, actuator)
        name = model.actuator(actuator).name if joint is None else model.joint(joint).name
        names += [name] * model.actuator_outnum[actuator]
    return names


class Ranges:
    """Tasks drawn from the ranges of the experiment file. A task is a dict such as {"mass.torso": 1.3}."""

    def __init__(self, settings: TaskSettings, model: Any) -> None:
        self._train = settings.ranges()
        self._test = self._train | (settings.test.ranges() if settings.test else {})
        names = {
            "mass": [model.body(index).name for index in range(model.nbody)],
            "friction": [model.geom(index).name for index in range(model.ngeom)],
            "gear": _gear_names(model),
        }
        self._rows: dict[str, Any] = {}
        self._base = {"opt.gravity": model.opt.gravity.copy()} if settings.gravity else {}
        for key in self._train:
            field, _, name = key.partition(".")
            if field in _SCALED:
                valid = ["all", *dict.fromkeys(filter(None, names[field][field == "mass" :]))]
                if name not in valid:
                    raise InputError(f"the model has no {name}. {nearest(name, valid, 100)}", f"tasks.{key}")
                self._rows[key] = slice(None) if name == "all" else np.array(names[field]) == name
                self._base |= {array: getattr(model, array).copy() for array in _SCALED[field]}

    def sample(self, rng: np.random.Generator, test: bool) -> dict[str, float]:
        ranges = self._test if test else self._train
        return {key: float(rng.choice(r) if key == "direction" else rng.uniform(*r)) for key, r in ranges.items()}

    def arrays(self, task: dict[str, float]) -> dict[str, np.ndarray]:
        """The model's fields under a task."""
        arrays = {name: base.copy() for name, base in self._base.items()}
        for key, rows in self._rows.items():
            for name, columns in _SCALED[key.partition(".")[0]].items():
                arrays[name][rows, columns] *= task.get(key, 1.0)
        if "opt.gravity" in arrays:
            arrays["opt.gravity"] *= task.get("gravity", 1.0)
        return arrays


class Tasks(gym.Wrapper):
    """Gives any family one face: `task(seed)`, and `reset(options={"task": task})`."""

    def __init__(self, env: gym.Env, settings: TaskSettings) -> None:
        super().__init__(env)
        self.oracle = settings.oracle
        self._task: Any = None
        self._sim = cast(Any, env.unwrapped)
        self._is_mujoco_task = hasattr(self._sim, "step_episodes")
        self._reads_goals = self._is_mujoco_task and self._sim.reads_goals
        self.ranges: Ranges | None = None
        if settings.ranges():
            if not hasattr(getattr(self._sim, "model", None), "body_mass"):
                raise InputError("ranges need a MuJoCo environment. Give this one a sample_task(rng) method.", "tasks")
            takes_goals = self._reads_goals or hasattr(self._sim, "_forward_reward_weight")
            if (settings.direction or settings.velocity) and not takes_goals:
                raise InputError("goals need a forward reward. Valid here: mass, friction, gear, gravity.", "tasks")
            self.ranges = Ranges(settings, self._sim.model)
        elif not env.has_wrapper_attr("sample_task"):
            raise InputError(
                "this environment has no tasks. Give it a sample_task(rng) method or, for MuJoCo, list ranges under "
                "tasks: mass, friction, gear, gravity, direction, velocity.",
                "tasks",
            )
        if self.oracle:
            size = spaces.flat_size(env.observation_space) + len(task_vector(self.task(0)))
            self.observation_space = gym.spaces.Box(-np.inf, np.inf, (size,), np.float64)

    def task(self, seed: int) -> Any:
        """The task of a seed, whose low bits say whether it is a training, validation or test task."""
        rng = seeds.rng(int(seed), seeds.Purpose.TASK)
        if self.ranges:
            return self.ranges.sample(rng, seeds.split_of(seed) == seeds.Purpose.TEST)
        return self.env.get_wrapper_attr("sample_task")(rng)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        options = dict(options or {})
        task = self._task = options.pop("task", self.task(seed or 0) if self._task is None else self._task)
        if self.ranges:
            self._apply(self.ranges.arrays(task))
        if self._is_mujoco_task:
            options["task"] = task
        elif not self.ranges:
            self._hand_over(task, options)
        observation, info = self.env.reset(seed=seed, options=options or None)
        return self._shown(observation), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        task: Any = self._task
        if self.ranges and not self._reads_goals and ("direction" in task or "velocity" in task):
            gain = goal_gain(info["x_velocity"], task.get("direction"), task.get("velocity"))
            reward += self._sim._forward_reward_weight * (gain - info["x_velocity"])
        return self._shown(observation), reward, terminated, truncated, info

    def _hand_over(self, task: Any, options: dict[str, Any]) -> None:
        if self.env.has_wrapper_attr("reset_task"):
            self.env.get_wrapper_attr("reset_task")(task)
        else:
            options["task"] = task

    def _apply(self, arrays: dict[str, np.ndarray]) -> None:
        import mujoco

        model = self._sim.model
        for name, values in arrays.items():
            getattr(model.opt if name.startswith("opt.") else model, name.removeprefix("opt."))[:] = values
        if arrays:
            mujoco.mj_setConst(model, self._sim.data)

    def _shown(self, observation: Any) -> Any:
        if not self.oracle:
            return observation
        return np.concatenate([spaces.flatten(self.env.observation_space, observation), task_vector(self._task)])
