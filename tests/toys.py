"""Small environments for tests. Experiments name them as `toys.py:Name`, like any user's file."""

import contextlib
import os
import subprocess
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Reach(gym.Env):
    """Move a point to the origin. Random play scores about -15, and a good policy above -3."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = spaces.Box(-1, 1, (2,), np.float32)

    def __init__(self, scale=1.0, length=20):
        self.scale, self.length = np.asarray(scale), length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = self.np_random.uniform(-1, 1, 2), 0
        return self.x * self.scale, {}

    def step(self, action):
        self.x, self.t = self.x + 0.2 * np.asarray(action, np.float64), self.t + 1
        return self.x * self.scale, -float(np.linalg.norm(self.x)), False, self.t == self.length, {}


class Untidy(Reach):
    """The same task, but it reuses its array, writes to the action, and allows one instance a process."""

    open_instances = 0

    def __init__(self):
        super().__init__()
        assert Untidy.open_instances == 0, "one instance a process"
        Untidy.open_instances += 1
        self.shown = np.zeros(2)

    def reset(self, **kwargs):
        self.shown[:] = super().reset(**kwargs)[0]
        return self.shown, {}

    def step(self, action):
        self.shown[:], *rest = super().step(action)
        action[:] = 99
        return self.shown, *rest

    def close(self):
        Untidy.open_instances -= 1


class Faulty(Reach):
    """Misbehaves at every reset, or only until the file `once` exists, or only while the file `armed` does."""

    def __init__(self, fault, once=None, armed=None, log=None):
        super().__init__()
        self.fault, self.once, self.armed, self.log, self.leaked = fault, once, armed, log, []
        self.child = subprocess.Popen(["sleep", "600"]) if fault == "child" else None
        self._note("opened")

    def _note(self, what):
        if self.log:
            with open(self.log, "a") as file:
                print(what, self.child.pid if self.child else os.getpid(), file=file)

    def reset(self, **kwargs):
        self.active = not (self.once and Path(self.once).exists()) and (not self.armed or Path(self.armed).exists())
        if self.active:
            if self.once:
                Path(self.once).touch()
            if self.fault == "exit":
                os._exit(1)
            if self.fault == "raise":
                raise ZeroDivisionError("the gearbox fell off")
            if self.fault in ("hang", "slow"):
                time.sleep(600 if self.fault == "hang" else 0.005)
            if self.fault == "leak":
                self.leaked.append(np.ones(5 * 2**17))
        return super().reset(**kwargs)

    def step(self, action):
        observation, reward, *rest = super().step(action)
        if self.active:
            sometimes = np.nan if self.t == 1 and action[0] > 0.05 else reward
            reward = {"nan": np.nan, "flat": 1.0, "some_nan": sometimes}.get(self.fault, reward)
        return observation, reward, *rest

    def close(self):
        if self.child:
            self.child.kill()
            self.child.wait()
        self._note("closed")


class Spaces(gym.Env):
    """Checks that every action is legal."""

    ACTIONS = {  # noqa: RUF012
        "uneven": spaces.Box(np.float32([-1, 0, 2]), np.float32([1, 0.4, 5])),
        "unbounded": spaces.Box(-np.inf, np.inf, (2,)),
        "half_bounded": spaces.Box(0, np.inf, (2,)),
        "matrix": spaces.Box(-3, 7, (2, 2), np.float64),
        "scalar": spaces.Box(0, 1, ()),
        "integer": spaces.Box(0, 9, (2,), np.int64),
        "discrete": spaces.Discrete(3, start=-1),
        "multi_discrete": spaces.MultiDiscrete([3, 2]),
        "buttons": spaces.MultiBinary(12),
        "nested": spaces.Dict(move=spaces.Box(0, 2, (2,)), fire=spaces.Tuple([spaces.Discrete(2)])),
    }

    def __init__(self, actions):
        self.action_space = self.ACTIONS[actions]
        pair = spaces.Tuple([spaces.Discrete(4), spaces.MultiBinary(2), spaces.MultiDiscrete([2, 3])])
        self.observation_space = spaces.Dict({"grid": spaces.Box(0, 255, (2, 3), np.uint8), "more": pair})

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.t = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.t += 1
        reward = float(np.tanh(spaces.flatten(self.action_space, action)[0]))
        return self.observation_space.sample(), reward, self.t == 3, False, {}


class Recall(gym.Env):
    """Pays 1 for repeating a cue that was shown only at the start. Without memory the mean is 0.5."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.t = int(self.np_random.integers(2)), 0
        return np.float32([2 * self.cue - 1]), {}

    def step(self, action):
        self.t += 1
        return np.zeros(1, np.float32), float(self.t == 3 and action == self.cue), self.t == 3, False, {}


class Deadly(gym.Wrapper):
    """While the file `trigger` exists, the first process but `spared` to reach an episode's third step is killed."""

    def __init__(self, env, trigger, spared):
        super().__init__(env)
        self.trigger, self.spared = Path(trigger), spared

    def reset(self, **kwargs):
        self.t = 0
        return super().reset(**kwargs)

    def step(self, action):
        self.t += 1
        if self.t == 3 and os.getpid() != self.spared:
            with contextlib.suppress(FileNotFoundError):
                self.trigger.unlink()
                os.kill(os.getpid(), 9)
        return super().step(action)
