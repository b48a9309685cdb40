"""A network of any kind over a flat parameter vector, run for many members at once."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box
from pydantic import Field, field_validator, model_validator

from raywm.errors import InputError, nearest
from raywm.policies.inputs import Channels, Image, find_images
from raywm.policies.kinds.base import Memory, NetworkKind, Parameters, Shape
from raywm.policies.kinds.fixed import Fixed
from raywm.policies.kinds.own import OwnBuilder
from raywm.policies.kinds.registry import KINDS, OwnKind, build_kind, build_named_kind, rebuild_kind
from raywm.policies.normaliser import Normaliser
from raywm.search.low_rank import LowRankBlock, Members
from raywm.search.population import unflatten
from raywm.settings import Settings, Widths

Reference = Annotated[str, Field(pattern=":")]


class NetworkSettings(Settings):
    kind: Literal["linear", "mlp", "rnn", "lstm", "cnn"] | Reference = "mlp"
    """The kind of network, or `file.py:Name` for a torch module or a kind of your own."""
    hidden: Widths = (32,)
    """Widths of the hidden layers. A linear policy has none."""
    activation: Literal["tanh", "relu", "elu"] = "tanh"
    """Activation of the hidden layers that are not recurrent."""
    squash: Literal["tanh", "clip"] = "tanh"
    """How outputs for bounded actions are brought into [-1, 1]."""
    bias: bool = True
    """Give each layer a bias."""
    filters: Widths = (8, 8)
    """Channels of a CNN's convolutions."""
    images: Literal["auto"] | tuple[str, ...] = "auto"
    """The parts of the observation that a CNN, or your own network, takes as images: keys, or `[observation]`."""
    channels: Channels = "auto"
    """Whether an image's channels are its first axis or its last."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """Arguments for your own network, after `observation_space` and `outputs`."""

    @field_validator("kind", mode="before")
    @classmethod
    def _known_kind(cls, given: Any) -> Any:
        if not isinstance(given, str) or ":" in given:
            return given
        name = given.strip().lower()
        if name not in KINDS:
            raise InputError(f"unknown value {name!r}. {nearest(name, KINDS)} For your own, write file.py:Name.")
        return name

    @model_validator(mode="after")
    def _kwargs_have_a_taker(self) -> Self:
        if self.kwargs and not self.own:
            raise InputError(f"are for a network of your own, and {self.kind} takes none.", "kwargs")
        return self

    @property
    def own(self) -> bool:
        """True if `kind` names the user's code."""
        return self.kind not in KINDS

    @property
    def sees_images(self) -> bool:
        return self.own or self.kind == "cnn"

    def idle(self) -> dict[str, str | None]:
        unread: dict[str, str] = {}
        if self.own:
            unread |= dict.fromkeys(("hidden", "activation", "bias"), "a built-in kind")
        if self.kind != "cnn":
            unread["filters"] = "kind: cnn"
        if not self.sees_images:
            unread |= dict.fromkeys(("images", "channels"), "kind: cnn")
        changed = self.model_dump(exclude_defaults=True)
        return super().idle() | {name: lack if name in changed else None for name, lack in unread.items()}


class Network:
    """The parameter vector holds the kind's arrays one after another, each row by row.

    `squashed` flags the outputs that are brought into [-1, 1]. With no `observation_space`, the input is a vector.
    """

    def __init__(
        self, settings: NetworkSettings, inputs: int, squashed: np.ndarray, observation_space: Space | None = None
    ) -> None:
        self.settings = NetworkSettings(**{name: getattr(settings, name) for name in NetworkSettings.model_fields})
        self.inputs = inputs
        self.outputs = len(squashed)
        self.squashed = squashed
        self._all_squashed = bool(squashed.all())
        self._observation_space = observation_space
        self._saved: Fixed | None = None  # Set if a user's network came from a file.

    def leave_unbuilt(self, shapes: Sequence[Shape], fixed: Fixed) -> None:
        """For a user's network in a policy file. Its `kind` is then only a label, and is never imported."""
        self.shapes = [tuple(shape) for shape in shapes]
        self._saved = fixed

    def build_from(self, source: Any, kwargs: Mapping[str, Any]) -> None:
        """Give such a network its code: a class or a factory, or a torch module that is already built."""
        builder = OwnBuilder(source, self.observation_space, self.outputs, kwargs)
        assert self._saved is not None
        self.kind = rebuild_kind(builder, self.shapes, self._saved)

    @property
    def observation_space(self) -> Space:
        if self._observation_space is None:
            return Box(-np.inf, np.inf, (self.inputs,))
        return self._observation_space

    @cached_property
    def kind(self) -> NetworkKind:
        settings = self.settings
        if not settings.own:
            return build_kind(settings.kind, self.observation_space, self.outputs, dict(settings))
        if self._saved is not None:
            raise InputError(f"this policy lacks the code of {settings.kind}. Use load_policy(path, network=...).")
        return self._own.kind

    @cached_property
    def _own(self) -> OwnKind:
        return build_named_kind(self.settings.kind, self.observation_space, self.outputs, self.settings.kwargs)

    def __getstate__(self) -> dict[str, Any]:
        """Each worker builds the kind from the settings, as a user's may be large or impossible to pickle."""
        rebuilt = ("images", "kind", "_own") if self._saved is None else ("images",)
        return {name: value for name, value in vars(self).items() if name not in rebuilt}

    @cached_property
    def images(self) -> list[Image]:
        if not self.settings.sees_images:
            return []
        return find_images(self.observation_space, self.settings.images, self.settings.channels)

    def for_images(self, normaliser: Normaliser) -> Normaliser:
        """Statistics for each pixel would distort an image, and a pretrained encoder needs a fixed scale."""
        for image in self.images:
            if self.settings.own and image.leaf.bounded:
                normaliser = normaliser.pinned(image.leaf.columns, *image.leaf.bounds)
            else:
                normaliser = normaliser.pooled(image.columns.reshape(-1, image.shape[2]))
        return normaliser

    @property
    def fixed(self) -> Fixed:
        """Of a user's network."""
        return self._saved or self._own.fixed

    @property
    def constants(self) -> Mapping[str, np.ndarray]:
        """Arrays that the network needs but that are not searched, such as a frozen encoder's."""
        return self.fixed.constants if self.settings.own else {}

    @property
    def hidden(self) -> tuple[int, ...]:
        return () if self.settings.kind == "linear" else self.settings.hidden

    @property
    def recurrent(self) -> bool:
        return len(self.kind.memory) > 0

    @cached_property
    def shapes(self) -> list[Shape]:
        return [tuple(shape) for shape in self.kind.shapes]

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes))

    def initial(self, rng: np.random.Generator) -> np.ndarray:
        arrays = self.kind.initial(rng)
        shapes = [np.shape(array) for array in arrays]
        if shapes != self.shapes:
            raise InputError(f"initial() gave shapes {shapes}, but `shapes` is {self.shapes}.", "policy.kind")
        return np.concatenate([np.ravel(array) for array in arrays], dtype=np.float32)

    def unpack(self, members: Members) -> Parameters:
        """One [P, *shape] array for each shape. From rows [P, D], these are views."""
        return members.parameters if isinstance(members, LowRankBlock) else unflatten(members, self.shapes)

    def blank_memory(self, members: int, episodes: int) -> Memory:
        return [np.zeros((members, episodes, width), np.float32) for width in self.kind.memory]

    def forward(self, parameters: Parameters, x: np.ndarray, memory: Memory) -> tuple[np.ndarray, Memory]:
        """From [P, E, inputs] to [P, E, outputs]."""
        y, memory = self.kind.forward(parameters, x, memory)
        squashed = np.tanh(y) if self.settings.squash == "tanh" else np.minimum(np.maximum(y, -1), 1)
        if self._all_squashed:
            return squashed, memory
        return np.where(self.squashed, squashed, y), memory
