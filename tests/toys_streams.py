"""Environments that make it hard to keep an episode alive from one job to the next."""

import os
import random
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from tests.toys_mujoco import Arm


class Walk(gym.Env):
    """It shows its position and its age, and ends when it strays."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, length=12, log=None):
        self.length = length
        self.log = log and open(log, "a")  # noqa: SIM115

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.draw()
        self.age = 0
        return self.shown(), {}

    def step(self, action):
        if self.log:
            self.log.write("step\n")
        self.x += 0.4 * float(action[0]) + 0.1 * self.draw()
        self.age += 1
        return self.shown(), self.x, abs(self.x) > 1, self.age >= self.length, {"x": self.x}

    def draw(self):
        return self.np_random.uniform(-0.5, 0.5)

    def shown(self):
        return np.array([self.x, self.age])


class Exclusive(Walk):
    """A process can have one."""

    connected = False

    def __init__(self, **kwargs):
        if Exclusive.connected:
            raise RuntimeError("there is already a client")
        Exclusive.connected = True
        super().__init__(**kwargs)

    def close(self):
        Exclusive.connected = False


class OnePerMachine(Walk):
    def __init__(self, lock):
        super().__init__()
        self.lock = Path(lock)
        self.lock.touch(exist_ok=False)

    def close(self):
        self.lock.unlink()


class GlobalDraws(Walk):
    def draw(self):
        return np.random.uniform(-0.25, 0.25) + random.uniform(-0.25, 0.25)


class Unseeded(Walk):
    def draw(self):
        return random.SystemRandom().uniform(-0.01, 0.01)


class Overflows(Walk):
    def shown(self):
        return np.array([np.nan if self.age == 3 else self.x, self.age])


class ExitsOnce(Walk):
    """It ends its process in the fifth step of an episode, if the file is there."""

    def __init__(self, trigger):
        super().__init__()
        self.trigger = Path(trigger)

    def step(self, action):
        if self.age == 4 and self.trigger.exists():
            self.trigger.unlink()
            os._exit(1)
        return super().step(action)


class Masked(Walk):
    action_space = gym.spaces.Discrete(3)

    def reset(self, **kwargs):
        return super().reset(**kwargs)[0], {"action_mask": np.array([0, 1, 1])}

    def step(self, action):
        assert action != self.age % 3
        *outcome, _ = super().step([0.0])
        return *outcome, {"action_mask": np.arange(3) != self.age % 3, "unpicklable": lambda: None}


class Counters(gym.vector.VectorEnv):
    """Row i shows a random label and its age, and ends after 3 + i steps. Its reward for a reset step is -100."""

    single_observation_space = Walk.observation_space
    single_action_space = Walk.action_space

    def __init__(self, mode, num_envs=4, obeys_mask=True):
        self.num_envs = num_envs
        self.mode = AutoresetMode[mode]
        self.metadata = {"autoreset_mode": self.mode}
        self.obeys_mask = obeys_mask
        self.state = np.zeros((num_envs, 2))
        self.done = np.zeros(num_envs, bool)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.begin(options["reset_mask"] if options and self.obeys_mask else np.ones(self.num_envs, bool))
        return self.state, {}

    def begin(self, rows):
        self.state[rows, 0] = self.np_random.random(rows.sum())
        self.state[rows, 1] = 0
        self.done = self.done & ~rows

    def step(self, actions):
        self.state[:, 1] += 1
        rewards = np.ones(self.num_envs)
        if self.mode == AutoresetMode.NEXT_STEP:
            rewards[self.done] = -100
            self.begin(self.done)
        self.done = ended = self.state[:, 1] >= 3 + np.arange(self.num_envs)
        info = {"age": self.state[:, 1].copy()}
        if self.mode == AutoresetMode.SAME_STEP:
            info = info | {"final_obs": self.state.copy(), "final_info": info}
            self.begin(ended)
        return self.state, rewards, ended, np.zeros(self.num_envs, bool), info


def walks(mode, num_envs=4):
    return gym.vector.SyncVectorEnv([Walk] * num_envs, autoreset_mode=AutoresetMode[mode])


class CountsSteps(Arm):
    def reward(self, sim, actions):
        return np.full(len(sim), 1.0 if sim.steps > 3 else 0.0)


class KeepsAList(Arm):
    def start(self, sim):
        super().start(sim)
        sim.memory.seen = []

    def reward(self, sim, actions):
        sim.memory.seen.append(None)
        return np.full(len(sim), len(sim.memory.seen))


class Steers(Arm):
    """It reads derived fields before the physics, and draws numbers at every step."""

    def control(self, sim, actions):
        sim.ctrl[:] = actions + sim.site("tip")[:, :2] + sim.uniform(0, 1, 2) + sim.sensor("speed")[:, :2] / 10


class Drifts:
    """A simulator with only the members that it must have. It draws from NumPy's global generator."""

    width = 64
    exact = False

    def obstacle(self, request):
        return None

    def open(self, request):
        return Drifting()


class Drifting:
    def reset(self, seeds, tasks):
        self.state = np.zeros((len(seeds), 3))
        self.steps = self.time = 0
        return self.state

    def step(self, actions):
        self.state += actions + np.random.random(self.state.shape)
        self.steps += len(actions)
        self.time += 1
        return self.state, self.state[:, 0], np.zeros(len(actions), bool), np.full(len(actions), self.time == 5)

    def keep(self, live):
        self.state = self.state[live]
