"""A run's learned model as a Gymnasium environment."""

import math
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from raywm import spaces
from raywm.algorithms.mppve.settings import MPPVEExperiment
from raywm.algorithms.registry import parse_experiment
from raywm.algorithms.world_models.settings import DEFAULT_DREAM_STEPS, WorldModelsExperiment
from raywm.data import batches
from raywm.data.logs import Log
from raywm.data.store import Store
from raywm.data.windows import Parts, Windows
from raywm.errors import InputError
from raywm.models.inference import Held, LocalModels, ModelRef
from raywm.policies.frames import to_rgb
from raywm.runs.learned.frames import FEATURES, FrameModel
from raywm.runs.learned.loading import read_model
from raywm.runs.learned.vectors import VectorModel
from raywm.runs.run import Run
from raywm.stored import Tree
from raywm.worlds.base import WorldSpec
from raywm.worlds.learned.dynamics import Modelled, first_observations, limits_of
from raywm.worlds.learned.latent import Dream, PerceptionSpec


class DreamEnv(gym.Env):
    """One episode of a learned world at a time."""

    def __init__(
        self,
        world: WorldSpec,
        observation_space: gym.Space,
        action_space: gym.Space,
        render_mode: str | None,
        draw: Callable[[np.ndarray], np.ndarray] | None = None,
        bonus: float = 0.0,
    ) -> None:
        """`draw` gives the picture of an observation, and `bonus` is added to each reward."""
        self.metadata = {"render_modes": ["rgb_array"] if draw else [], "render_fps": 30}
        if render_mode not in (None, *self.metadata["render_modes"]):
            cause = "its only render mode is rgb_array" if draw else "a model of vectors has no pictures"
            raise InputError(f"this dream cannot render {render_mode!r}: {cause}.")
        self.observation_space = observation_space
        self.action_space = action_space
        self.render_mode = render_mode
        self._world = world.open(LocalModels())
        self._actions = spaces.Actions(action_space)
        self._draw = draw
        self._bonus = bonus
        self._flat: np.ndarray | None = None

    def reset(self, *, seed: int | None = None, options: Tree | None = None) -> tuple[Any, Tree]:
        super().reset(seed=seed)
        episode = self.np_random.integers(2**31, size=1)
        return self._observe(self._world.reset(episode, episode)), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Tree]:
        self._require_episode()
        inside = self._actions.inside(spaces.flatten(self.action_space, action)[None])
        flat, rewards, terminated, truncated = self._world.step(inside)
        return self._observe(flat), float(rewards[0]) + self._bonus, bool(terminated[0]), bool(truncated[0]), {}

    def render(self) -> Any:
        return self._draw(self._require_episode()) if self._draw and self.render_mode else None

    def _require_episode(self) -> np.ndarray:
        if self._flat is None:
            raise gym.error.ResetNeeded("Call reset() first.")
        return self._flat

    def _observe(self, flat: np.ndarray) -> Any:
        self._flat = flat[0]
        return batches.first(self.observation_space, batches.shaped(self.observation_space, flat))


def dream_env(run: Run, trial: str | int | None, render_mode: str | None) -> DreamEnv:
    """The real environment is built, if there is one, for its time limit and its rule of termination."""
    folder = run.trial(trial)
    model, saved = read_model(folder)
    run.code.activate()
    settings: Any = parse_experiment(folder.record().experiment)
    if isinstance(model, FrameModel):
        return _of_frames(model, saved, settings, render_mode)
    return _of_vectors(model, saved, settings, Store(folder.path / "data"), render_mode)


def _of_frames(model: FrameModel, saved: Tree, settings: WorldModelsExperiment, render_mode: str | None) -> DreamEnv:
    if saved["starts"] is None:
        raise InputError("this run trained V alone, as its controller reads only z, so it has no M to dream.")
    sizes = model.sizes
    repeat = model.frames.action_repeat
    actions = spaces.Actions(model.action_space)
    perception = PerceptionSpec(
        ModelRef("", Held(model.model)), sizes.latent, sizes.hidden, FEATURES, model.sample, actions
    )
    decisions = math.ceil((settings.described.world.max_steps or DEFAULT_DREAM_STEPS) / repeat)
    reward = None if saved["reward_head"] and settings.dream.reward == "head" else float(repeat)
    dream = Dream(perception, Held(saved["starts"]), settings.dream.temperature, decisions, reward)

    def draw(features: np.ndarray) -> np.ndarray:
        return to_rgb(model.decode(features[None, : sizes.latent])[0])

    return DreamEnv(dream, model.feature_space, model.action_space, render_mode, draw)


def _of_vectors(
    model: VectorModel, state: Tree, settings: MPPVEExperiment, store: Store, render_mode: str | None
) -> DreamEnv:
    described = settings.described
    longest = described.world.max_steps or DEFAULT_DREAM_STEPS
    if "real" in state:
        real = Windows(described.inputs, described.actions.size).split(state["real"]["transitions"]["rows"])
        starts = _first_observations(real)
    else:
        log = Log.of(store)
        real = log.layout.split(log.rows)
        starts = first_observations(log.cut(longest))
    limits = limits_of(real)
    limits[:, :-1] = limits[:, :-1].clip(*batches.bounds(model.observation_space))
    rule = settings.termination(described).rule
    world = Modelled(
        ModelRef("", Held(model.model)), len(model.model["parameters"]), Held(starts), limits, longest, rule
    )
    return DreamEnv(world, model.observation_space, model.action_space, render_mode, bonus=model.survival_bonus)


def _first_observations(real: Parts) -> np.ndarray:
    """A replay does not mark where episodes begin, but no step has led to such an observation."""
    mix = np.random.default_rng(0).standard_normal(real.observations.shape[1])
    before, after = ((each * mix).sum(1) for each in (real.observations, real.next_observations))
    is_first = ~np.isin(before, after)
    return real.observations[is_first] if is_first.any() else real.observations[:1]
