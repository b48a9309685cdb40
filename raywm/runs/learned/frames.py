"""World Models' V and M, on the environment's own images."""

import math
import os
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np

from raywm import spaces
from raywm.errors import InputError
from raywm.models.inference import load_model, local_call
from raywm.models.world_model_sizes import Sizes
from raywm.policies.frames import FrameSettings, pick
from raywm.policies.image_parts import source_part
from raywm.policies.perception import Feature, Perception
from raywm.runs.learned.vectors import write_model
from raywm.stored import Tree

FEATURES: tuple[Feature, ...] = ("z", "h")
BATCH = 128  # Frames that go through V at once.


@dataclass(eq=False)
class FrameModel:
    """What World Models has learned of an environment: V, which compresses a frame to z, and M, which predicts z."""

    observation_space: gym.Space
    action_space: gym.Space
    model: Tree = field(repr=False)
    frames: FrameSettings = field(repr=False)
    sample: bool = True

    @property
    def sizes(self) -> Sizes:
        return Sizes(**self.model["sizes"])

    @property
    def feature_space(self) -> gym.spaces.Box:
        """z, then h."""
        high = np.repeat(np.array([np.inf, 1], np.float32), [self.sizes.latent, self.sizes.hidden])
        return gym.spaces.Box(-high, high)

    def encode(self, frames: Any) -> np.ndarray:
        """The mean of z for each of a batch of images, as the environment shows them or as `decode` gives them.

        Where the image is part of a Dict observation, give that part, or a dict with a batch for each part.
        """
        images = np.asarray(pick(frames, self.frames.key) if isinstance(frames, dict) else frames)
        part = source_part(self.frames, self.observation_space)
        is_raw = images.shape[1:] == part.shape if part else images.shape[1:] != self.frames.shape and images.ndim > 3
        if images.dtype.kind not in "buif" or not (is_raw or images.shape[1:] == self.frames.shape):
            wanted = ", ".join(map(str, part.shape if part else ("height", "width", 3)))
            raise InputError(f"frames must be numbers of shape [batch, {wanted}]; got {list(images.shape)}.")
        if is_raw:
            images = np.array([self.frames.prepare_image(image) for image in images]).reshape(-1, *self.frames.shape)
        return self._in_batches("encode", images.astype(np.uint8), (self.sizes.latent,), np.float32)

    def decode(self, latents: Any) -> np.ndarray:
        """For a batch of z, uint8 frames `[batch, size, size, channels]` as V sees them: cropped and resized."""
        z = np.asarray(latents)
        if z.dtype.kind not in "buif" or z.shape[1:] != (self.sizes.latent,) or not np.isfinite(z).all():
            raise InputError(f"latents must be finite, of shape [batch, {self.sizes.latent}]; got {list(z.shape)}.")
        return self._in_batches("decode", z.astype(np.float32), self.frames.shape, np.uint8)

    def _in_batches(self, method: str, rows: np.ndarray, shape: tuple[int, ...], dtype: type) -> np.ndarray:
        results = [self.call(method, rows[first : first + BATCH])[0] for first in range(0, len(rows), BATCH)]
        return np.concatenate(results) if results else np.empty((0, *shape), dtype)

    def wrap(self, env: gym.Env) -> gym.Env:
        """A real environment seen through V and M. It has the dream's spaces, so what trained there can play here."""
        return _Perceiving(env, self)

    @cached_property
    def networks(self) -> Any:
        return load_model(self.model)

    @cached_property
    def call(self) -> Any:
        return local_call(self.networks)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file that `load_model` reads."""
        rest = {"model": self.model, "frames": self.frames.dump(), "sample": self.sample}
        write_model(path, self.observation_space, self.action_space, rest)


class _Perceiving(gym.Wrapper):
    """A step is one decision, as in the dream: the action is held for `frames.action_repeat` real steps."""

    def __init__(self, env: gym.Env, model: FrameModel) -> None:
        super().__init__(env)
        if spaces.difference(model.action_space, env.action_space):
            raise InputError(f"the model acts in {model.action_space}, and this environment in {env.action_space}.")
        if model.frames.source == "render" and env.render_mode != "rgb_array":
            raise InputError("the model reads rendered frames. Make the environment with render_mode='rgb_array'.")
        self.observation_space = model.feature_space
        self._model = model
        self._actions = spaces.Actions(model.action_space)

    def reset(self, *, seed: int | None = None, options: Tree | None = None) -> tuple[np.ndarray, Tree]:
        observation, info = self.env.reset(seed=seed, options=options)
        model = self._model
        if seed is not None or not hasattr(self, "_seeds"):
            self._seeds = np.random.default_rng(seed)
        episode = self._seeds.integers(2**31, size=1)
        self._perception = Perception(
            model.call, model.sizes.latent, model.sizes.hidden, FEATURES, model.sample, episode
        )
        return self._see(observation, None), info

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, Tree]:
        rewards = []
        for _ in range(self._model.frames.action_repeat):
            observation, reward, terminated, truncated, info = self.env.step(action)
            rewards.append(float(reward))
            if terminated or truncated:
                break
        effects = self._actions.effect(self._actions.inside(spaces.flatten(self._actions.space, action)[None]))
        return self._see(observation, effects), math.fsum(rewards), terminated, truncated, info

    def _see(self, observation: Any, effects: np.ndarray | None) -> np.ndarray:
        frames = self._model.frames
        frame = frames.prepare(self.env.render() if frames.source == "render" else observation)
        return self._perception.see(frame[None], effects)[0]
