"""Whole dreams on a GPU, controllers included. Only draws go up, and only returns and statistics come back.

These are the episodes that `play` gives in a `Dream`, to rounding. Shapes stay fixed, so one that has ended is masked.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import spaces as gym
from torch import Tensor
from torch.nn import functional

from raywm.devices import upload
from raywm.models.graphs import Graphs
from raywm.models.inference import LocalModels
from raywm.models.precision import without_tf32
from raywm.policies.network import Network
from raywm.policies.normaliser import CLIP, Normaliser
from raywm.rollouts.episodes import PULSE, Played
from raywm.spaces import Actions
from raywm.worlds.learned.latent import LEAST_SURVIVAL, Dream, DreamWorld, is_sound

STRETCH = 32  # Steps between two looks at whether any dream goes on.
_OPERATORS: dict[str, Any] = {"Tanh": torch.tanh, "Relu": torch.relu, "Elu": functional.elu, "Add": torch.add}


class _Stacked:
    """Runs the operators by which a built-in kind describes itself for export, on [P, E, ·] for P members at once."""

    def op(self, kind: str, *arguments: Tensor) -> Tensor:
        return _OPERATORS[kind](*arguments)

    def affine(self, value: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
        return value @ weights if bias is None else torch.baddbmm(bias, value, weights)

    def lstm(self, gates: Tensor, cell: Tensor, units: int) -> tuple[Tensor, Tensor]:
        input_gate, forget_gate, candidate, output_gate = gates.split(units, -1)
        cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
        return output_gate.sigmoid() * cell.tanh(), cell


class _Controllers:
    """A `Team` in torch."""

    def __init__(
        self, network: Network, normaliser: Normaliser | None, members: np.ndarray, episodes: int, device: str
    ) -> None:
        self._kind: Any = network.kind
        self._squash = torch.tanh if network.settings.squash == "tanh" else functional.hardtanh
        self._squashed = upload(network.squashed, device)
        self._parameters = [upload(each, device) for each in network.unpack(members)]
        self._memory = [upload(each, device) for each in network.blank_memory(len(members), episodes)]
        self._statistics = upload(np.array([normaliser.mean, normaliser.scale]), device) if normaliser else None
        self._grid = len(members), episodes

    def act(self, features: Tensor) -> Tensor:  # [B, O] -> [B, A]
        if self._statistics is not None:
            mean, scale = self._statistics
            features = ((features - mean) * scale).clamp(-CLIP, CLIP).float()
        outputs, memory = self._kind.onnx(_Stacked(), self._parameters, features.unflatten(0, self._grid), self._memory)
        for held, new in zip(self._memory, memory, strict=True):
            held.copy_(new)
        return torch.where(self._squashed, self._squash(outputs), outputs).flatten(0, 1)


def _effect_of(actions: Actions, device: str) -> Callable[[Tensor], Tensor]:
    """`actions.effect` in torch."""
    if isinstance(actions.space, gym.MultiBinary):
        return lambda inside: (inside > 0).float()
    if not isinstance(actions.space, gym.Box):
        widths = actions.widths()
        parts = [_effect_of(child, device) for _, child in actions.children] or [_one_hot] * len(widths)
        return lambda inside: torch.cat([of(x) for of, x in zip(parts, inside.split(widths, 1), strict=True)], 1)
    bounds = [actions.low, actions.high, actions.middle, actions.half_range.clip(1e-30)]
    low, high, middle, half_range = upload(np.array(bounds), device)
    is_whole = actions.space.low.dtype.kind != "f"

    def effect(inside: Tensor) -> Tensor:
        outside = (inside.nan_to_num() * half_range + middle).clamp(low, high)
        return (((outside.round() if is_whole else outside) - middle) / half_range).float()

    return effect


def _one_hot(logits: Tensor) -> Tensor:
    return torch.zeros_like(logits).scatter_(1, logits.argmax(1, keepdim=True), 1)


class _Dreams:
    """Each step changes the state in place, so that a CUDA graph can repeat it."""

    def __init__(self, spec: Dream, models: LocalModels, controllers: _Controllers, seeds: np.ndarray) -> None:
        device = models.device
        self._spec = spec
        self._model = models.load(spec.perception.model)
        self._controllers = controllers
        self._effect = _effect_of(spec.perception.actions, device)
        # Members mostly share their seeds, so the start and the draws of each travel once.
        distinct, rows = np.unique(seeds, return_inverse=True)
        self._rows = upload(rows, device)
        self.world = DreamWorld(spec, models)
        self.world.reset(distinct, distinct)
        self._state = {name: upload(getattr(self.world.state, name), device)[self._rows] for name in ("z", "h", "c")}
        self._temperature = torch.full((len(seeds), 1), spec.temperature, device=device)
        self._survival = torch.ones(len(seeds), dtype=torch.float64, device=device)
        self.alive = torch.ones(len(seeds), dtype=torch.bool, device=device)
        self.returns = torch.zeros_like(self._survival)
        self.lengths = torch.zeros_like(self._rows)
        # Sums are taken around a real value, so that a constant feature has no variance at all.
        self._origin = self._features()[0].double()
        self._sums = self._origin.new_zeros(2, len(self._origin))

    def _features(self) -> Tensor:
        return torch.cat([self._state[name] for name in self._spec.perception.features], 1)

    def step(self, *draws: Tensor) -> None:
        spec = self._spec
        uniform, normal, *mask = (each[self._rows] for each in draws)
        features = self._features()
        seen = torch.where(self.alive[:, None], features - self._origin, 0)
        self._sums += torch.stack([seen.sum(0), seen.square().sum(0)])

        z, h, c = self._state.values()
        actions = self._effect(self._controllers.act(features))
        *state, rewards, ending = self._model.dream(z, actions, h, c, self._temperature, uniform[:, 1:], normal, *mask)
        for held, new in zip((z, h, c), state, strict=True):
            held.copy_(new)
        sound = is_sound(z, rewards)
        rewards = torch.where(sound, rewards if spec.reward is None else spec.reward, torch.nan)
        self.returns += torch.where(self.alive, rewards.double().clamp(*spec.reward_bounds) * self._survival, 0)
        self.lengths += self.alive
        if spec.expected_endings:
            self._survival *= 1 - ending
        ended = self._survival < LEAST_SURVIVAL if spec.expected_endings else uniform[:, 0] < ending
        self.alive &= sound & ~ended

    def moments(self, count: int) -> np.ndarray:  # [3, O]
        origin, total, squares = torch.cat([self._origin[None], self._sums]).cpu().numpy()
        return np.array([np.full(len(total), count), origin + total / count, (squares - total**2 / count).clip(0)])


@torch.no_grad()
def play_dreams(
    spec: Dream,
    models: LocalModels,
    network: Network,
    normaliser: Normaliser | None,
    members: np.ndarray,
    seeds: np.ndarray,
) -> tuple[Played, np.ndarray]:
    """The seeds are ordered member by member. Also gives a Normaliser's three arrays for all that they saw."""
    controllers = _Controllers(network, normaliser, members, len(seeds) // len(members), models.device)
    dreams = _Dreams(spec, models, controllers, seeds)
    graphs = Graphs()
    pulse = PULSE.get()
    with without_tf32(models.device):
        for first in range(0, spec.max_steps, STRETCH):
            # The host draws these while the GPU is still at the stretch before.
            drawn = [dreams.world.draw() for _ in range(min(STRETCH, spec.max_steps - first))]
            if not dreams.alive.any():
                break
            stretch = [upload(np.stack(column), models.device) for column in zip(*drawn, strict=True)]
            for draws in zip(*stretch, strict=True):
                graphs.run(dreams.step, *draws)
            if pulse:
                pulse()
    lengths = dreams.lengths.cpu().numpy()
    return Played(dreams.returns.cpu().numpy(), lengths, [{} for _ in seeds]), dreams.moments(lengths.sum())
