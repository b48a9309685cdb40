"""Random episodes, recorded so that they can be played again and compared."""

import hashlib
import math
import pickle
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from raywm import spaces
from raywm.policies.choice import random_action


@dataclass
class Trace:
    seed: int
    digests: list[bytes]  # Of what the reset and each step gave.
    ended: bool = False
    truncated_at: int | None = None
    seconds: float = 0.0  # Spent in the environment's steps.

    @property
    def steps(self) -> int:
        return len(self.digests) - 1

    def difference(self, other: "Trace") -> str | None:
        """Where the two part, in words, as far as both were played."""
        pairs = enumerate(zip(self.digests, other.digests, strict=False))
        step = next((step for step, (mine, theirs) in pairs if mine != theirs), None)
        if step is None:
            return None
        return f"from step {step}" if step else "at the reset"


class Player:
    def __init__(self, env: gym.Env, on_episode: Callable[[], None] = lambda: None) -> None:
        self.env = env
        self._on_episode = on_episode
        space = pickle.loads(pickle.dumps(env.action_space))
        space.seed(0)
        # They are pickled, so that an environment which writes to an action cannot change a later episode's.
        self.actions = [pickle.dumps(space.sample()) for _ in range(101)]

    def play(self, seed: int, steps: int, seconds: float = math.inf) -> Trace:
        self._on_episode()
        env = self.env
        observation, info = env.reset(seed=seed)
        is_masked = "action_mask" in info or (isinstance(observation, dict) and "action_mask" in observation)
        rng = np.random.default_rng(0)
        trace = Trace(seed, [self._digest(observation)])
        stop = time.monotonic() + seconds
        for step in range(1, steps + 1):
            if is_masked:
                action = random_action(env, observation, info, rng)
            else:
                action = pickle.loads(self.actions[step % len(self.actions)])
            began = time.monotonic()
            observation, reward, terminated, truncated, info = env.step(action)
            trace.seconds += time.monotonic() - began
            trace.digests.append(self._digest(observation, reward, terminated, truncated))
            trace.ended = bool(terminated or truncated)
            if truncated:
                trace.truncated_at = step
            if trace.ended or time.monotonic() > stop:
                break
        return trace

    def replay(self, trace: Trace, seconds: float = math.inf) -> Trace:
        return self.play(trace.seed, trace.steps, seconds)

    def _digest(self, observation: Any, *outcome: Any) -> bytes:
        flat = spaces.flatten(self.env.observation_space, observation)
        numbers = np.concatenate([flat, np.array(outcome, np.float64)])
        return hashlib.blake2b(numbers.tobytes(), digest_size=8).digest()
