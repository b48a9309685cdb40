"""Gymnasium's v5 locomotion tasks as MujocoTasks. Numbers are read from a built environment, so its kwargs hold."""

from typing import Any

import mujoco
import numpy as np

from raywm.worlds.real.mujoco.batch import BatchSim
from raywm.worlds.real.mujoco.rules import Rules, shows_position
from raywm.worlds.real.tasks import goal_gain
from raywm.worlds.robots.sim import Sim
from raywm.worlds.robots.task import MujocoTask

VELOCITY_CLIP = 10


class Locomotion(MujocoTask):
    # Gymnasium heeds no keyframe, and lets an episode go on after its physics blew up.
    starts_at_home = False
    ends_when_unstable = False

    def __init__(self, env: Any, rules: Rules) -> None:
        self.frame_skip = env.frame_skip
        self.derived = "lagged" if rules.extras else "none"
        super().__init__(env.model)
        self.action_space = env.action_space
        self._env = env
        self._rules = rules
        self._dt = env.dt
        self._extras = [(name, row) for name, row in rules.extras if getattr(env, f"_include_{name}_in_observation")]
        self._terminates = rules.healthy is not None and getattr(env, "_terminate_when_unhealthy", True)
        self._first_shown = 0 if shows_position(env) else rules.hidden

    def start(self, sim: Sim) -> None:
        model = self.model
        noise = self._env._reset_noise_scale
        sim.qpos[:] = self._env.init_qpos + sim.uniform(-noise, noise, model.nq)
        if self._rules.normal_velocity_noise:
            sim.qvel[:] = self._env.init_qvel + noise * sim.normal(model.nv)
        else:
            sim.qvel[:] = self._env.init_qvel + sim.uniform(-noise, noise, model.nv)
        sim.memory.position = np.zeros((len(sim), 2))
        sim.memory.control_cost = np.zeros(len(sim))
        sim.memory.direction = _goal(sim, "direction")
        sim.memory.target = _goal(sim, "velocity")
        if self._rules.position == "centre_of_mass":
            sim.memory.mass = np.tile(model.body_mass, (len(sim), 1))
            if isinstance(sim, BatchSim) and (varied := sim.batch.expanded("body_mass")) is not None:
                sim.memory.mass[:] = varied[sim.simulations]

    def measure(self, sim: Sim) -> None:
        memory = sim.memory
        memory.state = np.concatenate([sim.qpos, sim.qvel], 1)
        if self._rules.healthy:
            memory.healthy = self._rules.healthy(self._env, memory.state[:, self._rules.hidden :])
        if self._rules.position:
            memory.previous_position = memory.position
            memory.position = self._position(sim)
        if self._rules.extras:
            memory.cfrc_ext = self._contact_forces(sim)

    def reward(self, sim: Sim, actions: np.ndarray) -> np.ndarray:
        env = self._env
        memory = sim.memory
        if self._rules.position is None:
            return memory.healthy
        gain = (memory.position[:, 0] - memory.previous_position[:, 0]) / self._dt
        if memory.direction is not None or memory.target is not None:
            gain = goal_gain(gain, memory.direction, memory.target)
        memory.control_cost = env._ctrl_cost_weight * np.vecdot(actions, actions)
        reward = env._forward_reward_weight * gain - memory.control_cost
        if self._rules.healthy:
            reward += env._healthy_reward * memory.healthy
        if self._rules.extras:
            reward -= self._contact_cost(sim)
        return reward

    def ended(self, sim: Sim) -> np.ndarray:
        return ~sim.memory.healthy if self._terminates else super().ended(sim)

    def observe(self, sim: Sim) -> np.ndarray:
        state = sim.memory.state
        if self._rules.clipped_velocity:
            velocity = state[:, self.model.nq :]
            np.maximum(velocity, -VELOCITY_CLIP, out=velocity)
            np.minimum(velocity, VELOCITY_CLIP, out=velocity)
        parts = [state[:, self._first_shown :]]
        for name, first in self._extras:
            values = sim.memory.cfrc_ext if name == "cfrc_ext" else getattr(sim, name)
            parts.append(values[:, first:].reshape(len(state), -1))
        return np.concatenate(parts, 1) if self._extras else parts[0]

    def info(self, sim: Sim) -> dict[str, np.ndarray]:
        """The single numbers in Gymnasium's `info`."""
        env = self._env
        memory = sim.memory
        if self._rules.position is None:
            return {"reward_survive": memory.healthy.astype(int)}
        velocity = (memory.position - memory.previous_position) / self._dt
        info = {
            "x_position": sim.qpos[:, 0],
            "x_velocity": velocity[:, 0],
            "reward_forward": env._forward_reward_weight * velocity[:, 0],
            "reward_ctrl": -memory.control_cost,
        }
        if self._rules.healthy:
            info["reward_survive"] = env._healthy_reward * memory.healthy
        if self._rules.extras:
            info["reward_contact"] = -self._contact_cost(sim)
        if self._rules.hidden == 2:  # It moves in the plane, and not along a line.
            info["y_position"] = sim.qpos[:, 1]
            info["y_velocity"] = velocity[:, 1]
            info["distance_from_origin"] = np.hypot(sim.qpos[:, 0], sim.qpos[:, 1])
        elif self._rules.healthy:
            info["z_distance_from_origin"] = sim.qpos[:, 1] - env.init_qpos[1]
        return info

    def _position(self, sim: Sim) -> np.ndarray:  # [B, 2]
        if self._rules.position == "body":
            return sim.xpos[:, self.model.body(self._env._main_body).id, :2]
        if self._rules.position == "centre_of_mass":
            mass = sim.memory.mass
            centres = sim.xipos
            return np.stack([(centres[:, :, axis] * mass).sum(-1) / mass.sum(-1) for axis in (0, 1)], 1)
        return sim.memory.state[:, :2]

    def _contact_forces(self, sim: Sim) -> np.ndarray:
        """Gymnasium computes them after a step, and leaves them zero at the start. A batch never computes them."""
        forces = np.zeros((len(sim), self.model.nbody, 6))
        if not sim.ages.any():
            return forces
        for row, data in enumerate(sim.each_data()):
            mujoco.mj_rnePostConstraint(self.model, data)
            forces[row] = data.cfrc_ext
        if hasattr(self._env, "_contact_force_range"):
            forces.clip(*self._env._contact_force_range, out=forces)
        return forces

    def _contact_cost(self, sim: Sim) -> np.ndarray:
        env = self._env
        cost = env._contact_cost_weight * np.square(sim.memory.cfrc_ext).sum((1, 2))
        return cost.clip(*env._contact_cost_range) if hasattr(env, "_contact_cost_range") else cost


def _goal(sim: Sim, name: str) -> np.ndarray | None:
    return np.array([task[name] for task in sim.tasks]) if name in (sim.tasks[0] or ()) else None
