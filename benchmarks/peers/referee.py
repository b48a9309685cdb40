"""What every peer shares: validation in plain Gymnasium, and the progress lines that the parent reads."""

import json
import sys
import time
from collections.abc import Callable

import gymnasium as gym
import numpy as np

CORES = 2
MARK = "progress "
VALIDATION_SHARE = 0.1
FIRST_VALIDATION = 2.0  # seconds into training, as there is no cost to go by yet

Act = Callable[[np.ndarray], np.ndarray]  # [B, observations] to [B, actions]


def play(envs: list[gym.Env], starts: list[int], act: Act) -> float:
    """The mean return. Episodes go in step, so that a slow forward pass is paid once for all of them."""
    live = {env: env.reset(seed=start)[0] for env, start in zip(envs, starts, strict=True)}
    space = envs[0].action_space
    total = 0.0
    while live:
        actions = act(np.array(list(live.values())))
        if isinstance(space, gym.spaces.Box):
            actions = np.clip(actions, space.low, space.high)
        for env, action in zip(list(live), actions, strict=True):
            live[env], reward, terminated, truncated, _ = env.step(action)
            total += float(reward)
            if terminated or truncated:
                del live[env]
    return total / len(envs)


class Referee:
    """A peer calls `begin` once it is ready to train, and `tick` as often as it can."""

    def __init__(self, settings: dict, score: float, seed: int, starts: list[int]) -> None:
        self.settings = settings  # Those of raywm's experiment.
        self.task, self.kwargs = settings["env"]["id"], settings["env"]["kwargs"]
        self.score, self.seed, self.starts = score, seed, starts
        # Swimmer's best gait pays off late, and the usual discount never finds it.
        self.gamma = 0.9999 if self.task.startswith("Swimmer") else 0.99
        self._envs: list[gym.Env] = []
        self._warm_up, self._validating, self._said, self._due = 0, 0.0, 0.0, 0.0

    def begin(self, warm_up: int = 0) -> None:
        """The first `warm_up` steps only fill a replay. They are on the clock, but would flatter the steps a second."""
        self._warm_up, self._due = warm_up, time.time() + FIRST_VALIDATION
        self._say(0)

    def tick(self, steps: int, policy: Callable[[], Act]) -> None:
        """Validate if it is time to, and end the process once the score is reached."""
        began = time.time()
        if began >= self._due and steps >= self._warm_up:
            self._envs = self._envs or [gym.make(self.task, **self.kwargs) for _ in self.starts]
            score = play(self._envs, self.starts, policy())
            spent = time.time() - began
            self._validating += spent
            self._due = began + spent / VALIDATION_SHARE
            self._say(steps, score)
            if score >= self.score:
                raise SystemExit
        elif began - self._said >= 1:
            self._say(steps)

    def _say(self, steps: int, score: float | None = None) -> None:
        self._said = time.time()  # the one clock that processes are sure to share
        line = {"time": self._said, "steps": int(steps), "score": score, "validating": self._validating}
        print(f"\n{MARK}{json.dumps(line | {'warm': bool(steps >= self._warm_up)})}", flush=True)


def run(**peers: Callable[[Referee], None]) -> None:
    """The command line of a peer's module: the peer's name, then the referee's arguments as JSON."""
    peers[sys.argv[1]](Referee(*json.loads(sys.argv[2])))
