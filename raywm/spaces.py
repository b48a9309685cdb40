"""Between Gymnasium's spaces and the flat vectors used inside. Actions are in [-1, 1] inside."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from raywm.errors import InputError
from raywm.stored import Tree, map_leaves

UNBOUNDED = 1e30  # Environments often write the largest float for "no bound".
LOG_STD = (-20.0, 2.0)  # the limits of a tanh-Gaussian actor, in torch and in rollouts alike


def all_parts(space: Space) -> list[tuple[Any, Space]]:
    """The keyed children of a Dict or Tuple space; none for any other."""
    if isinstance(space, spaces.Dict):
        return list(space.spaces.items())
    if isinstance(space, spaces.Tuple):
        return list(enumerate(space.spaces))
    return []


def _is_text(space: Space) -> bool:
    """True for a space of strings, and for a group of nothing else."""
    children = all_parts(space)
    if children:
        return all(_is_text(part) for _, part in children)
    return space.dtype is not None and space.dtype.kind == "U"


def parts(space: Space) -> list[tuple[Any, Space]]:
    """`all_parts` without text, which no network reads."""
    return [(key, part) for key, part in all_parts(space) if not _is_text(part)]


def text_keys(space: Space) -> list[str]:
    """The dotted keys of the parts that `parts` leaves out."""
    found = []
    for key, part in all_parts(space):
        if _is_text(part):
            found.append(str(key))
        else:
            found += [f"{key}.{inner}" for inner in text_keys(part)]
    return found


def flat_size(space: Space) -> int:
    """The length of what `flatten` gives."""
    children = parts(space)
    if children:
        return sum(flat_size(part) for _, part in children)
    return spaces.flatdim(space)


def difference(one: Space, other: Space, spare_keys: bool = False) -> str | None:
    """What keeps a policy for one space from the other: their kind, keys, shape or bounds. None if nothing does.

    With `spare_keys`, a Dict in `other` may have more keys, which a policy for `one` does not read.
    """
    kinds = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary, spaces.Dict, spaces.Tuple)
    if any(isinstance(one, kind) != isinstance(other, kind) for kind in kinds):
        return "kind"
    if parts(one):
        theirs = dict(parts(other))
        lacking = dict(parts(one)).keys() - theirs.keys()
        spare = len(theirs) > len(parts(one))
        if lacking or (spare and not (spare_keys and isinstance(one, spaces.Dict))):
            return "keys"
        found = (difference(part, theirs[key], spare_keys) for key, part in parts(one))
        return next(filter(None, found), None)
    if one.shape != other.shape:
        return "shape"
    if (np.dtype(one.dtype).kind == "f") != (np.dtype(other.dtype).kind == "f"):
        return "kind"
    return None if np.allclose(_bounds(one), _bounds(other), rtol=1e-6, atol=0) else "bounds"


def _bounds(space: Space) -> np.ndarray:
    if isinstance(space, spaces.Box):
        return np.array([space.low, space.high], np.float64).clip(-UNBOUNDED, UNBOUNDED)
    if isinstance(space, spaces.Discrete):
        return np.array([space.start, space.n])
    if isinstance(space, spaces.MultiDiscrete):
        return np.array([space.start, space.nvec])
    return np.array([0, 1])


def _compact(bound: np.ndarray) -> np.ndarray:
    """One number stands for a bound that is the same everywhere."""
    flat = bound.reshape(-1)
    return flat[:1] if (flat == flat[0]).all() else flat


def to_tree(space: Space) -> Tree:
    if isinstance(space, spaces.Box):
        return {"kind": "Box", "low": _compact(space.low), "high": _compact(space.high), "shape": list(space.shape)}
    if isinstance(space, spaces.Discrete):
        return {"kind": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        return {"kind": "MultiDiscrete", "nvec": space.nvec, "start": space.start}
    if isinstance(space, spaces.MultiBinary):
        return {"kind": "MultiBinary", "n": np.asarray(space.n).tolist()}
    if not isinstance(space, spaces.Dict | spaces.Tuple) or _is_text(space):
        usable = ", ".join(kind for kind in _KINDS if kind != "Text")
        raise InputError(f"the space {space} has no fixed size. Wrap it into one of: {usable}.", "env.id")
    # Text keeps its place, so that the parts after it in a Tuple keep their indices.
    children = [[key, {"kind": "Text"} if _is_text(part) else to_tree(part)] for key, part in all_parts(space)]
    return {"kind": "Dict" if isinstance(space, spaces.Dict) else "Tuple", "parts": children}


def _box(tree: Tree) -> Space:
    size = int(np.prod(tree["shape"]))
    low, high = (np.broadcast_to(tree[end], size).reshape(tree["shape"]).copy() for end in ("low", "high"))
    return spaces.Box(low, high, tuple(tree["shape"]), low.dtype.type)


_KINDS: dict[str, Callable[[Tree], Space]] = {
    "Box": _box,
    "Discrete": lambda tree: spaces.Discrete(tree["n"], start=tree["start"]),
    "MultiDiscrete": lambda tree: spaces.MultiDiscrete(tree["nvec"], tree["nvec"].dtype, start=tree["start"]),
    "MultiBinary": lambda tree: spaces.MultiBinary(tree["n"]),
    "Dict": lambda tree: spaces.Dict([(key, from_tree(part)) for key, part in tree["parts"]]),
    "Tuple": lambda tree: spaces.Tuple(from_tree(part) for _, part in tree["parts"]),
    "Text": lambda tree: spaces.Text(max_length=2**16),
}


def from_tree(tree: Tree) -> Space:
    return _KINDS[tree["kind"]](tree)


def to_json(space: Space) -> Tree:
    """`to_tree` with lists in place of arrays."""

    def plain(_: str, leaf: Any) -> Any:
        return {"$values": leaf.tolist(), "dtype": leaf.dtype.name} if isinstance(leaf, np.ndarray) else leaf

    return map_leaves(to_tree(space), plain)


def from_json(tree: Tree) -> Space:
    def array(_: str, leaf: Any) -> Any:
        return np.array(leaf["$values"], leaf["dtype"]) if isinstance(leaf, dict) else leaf

    return from_tree(map_leaves(tree, array))


def pair_to_json(observation_space: Space, action_space: Space) -> Tree:
    """What a recording notes of its environment, so that a run can learn from it alone."""
    return {"observation_space": to_json(observation_space), "action_space": to_json(action_space)}


def pair_from_json(about: Tree) -> tuple[Space, Space] | None:
    if "observation_space" not in about:
        return None
    return from_json(about["observation_space"]), from_json(about["action_space"])


def flatten(space: Space, observation: Any) -> np.ndarray:
    """A fresh float64 vector, so that an environment may go on writing to its own array."""
    if isinstance(space, spaces.Box):
        flat = np.array(observation, np.float64).reshape(-1)
        if flat.size != space.low.size:
            raise InputError(f"got an observation of shape {np.shape(observation)}, but its space is {space}.")
        return flat
    children = parts(space)
    if children:
        return np.concatenate([flatten(part, observation[key]) for key, part in children])
    return np.array(spaces.flatten(space, observation), np.float64)


class Actions:
    """The one place where a network's outputs become legal actions."""

    def __init__(self, space: Space) -> None:
        if text_keys(space):
            raise InputError(f"the action's part {text_keys(space)[0]} is text, which no network can give.", "env.id")
        self.space = space
        self.children = [(key, Actions(part)) for key, part in parts(space)]
        self.size = spaces.flatdim(space)
        # Outputs for a bounded Box are squashed; logits and unbounded actions are left raw.
        self.squashed = np.zeros(self.size, bool)
        self.middle = np.zeros(self.size)
        self.half_range = np.ones(self.size)
        if self.children:
            self.squashed = np.concatenate([child.squashed for _, child in self.children])
            self.middle = np.concatenate([child.middle for _, child in self.children])
            self.half_range = np.concatenate([child.half_range for _, child in self.children])
        elif isinstance(space, spaces.Box):
            self.low = space.low.reshape(-1).astype(np.float64)
            self.high = space.high.reshape(-1).astype(np.float64)
            self.squashed = (self.low > -UNBOUNDED) & (self.high < UNBOUNDED)
            low = np.where(self.squashed, self.low, -1)
            high = np.where(self.squashed, self.high, 1)
            self.middle = (high + low) / 2
            self.half_range = (high - low) / 2
            self._unit = space.dtype == np.float32 and bool((self.low == -1).all() and (self.high == 1).all())

    @property
    def bounded_box(self) -> bool:
        return isinstance(self.space, spaces.Box) and self.space.low.dtype.kind == "f" and bool(self.squashed.all())

    def outputs_for(self, *kinds: type[Space]) -> np.ndarray:
        """A flag for each output: whether it belongs to a space of one of these kinds."""
        if self.children:
            return np.concatenate([child.outputs_for(*kinds) for _, child in self.children])
        return np.full(self.size, isinstance(self.space, kinds))

    def box(self, inside: np.ndarray) -> np.ndarray:  # [B, A] -> [B, A]
        # Unlike clip, fmax and fmin also turn NaN into a legal value.
        if self._unit:
            return np.fmin(np.fmax(inside, -1), 1, dtype=np.float32)
        if not np.isfinite(inside).all():  # The test is much quicker than the repair.
            inside = np.nan_to_num(inside)
        outside = np.fmin(np.fmax(inside * self.half_range + self.middle, self.low), self.high)
        return (outside if np.dtype(self.space.dtype).kind == "f" else np.rint(outside)).astype(self.space.dtype)

    def inside(self, actions: np.ndarray) -> np.ndarray:  # [B, A] -> [B, A]
        """The outputs that give these legal actions, which come as `flatten` gives them."""
        return ((actions - self.middle) / self.half_range.clip(1e-30)).astype(np.float32)

    def legal(self, inside: np.ndarray) -> Any:  # [A] -> one action
        space = self.space
        if isinstance(space, spaces.Box):
            return self.box(inside).reshape(space.shape)
        if isinstance(space, spaces.Discrete):
            return int(space.start) + int(inside.argmax())
        if isinstance(space, spaces.MultiBinary):
            return (inside > 0).astype(space.dtype).reshape(space.shape)
        if isinstance(space, spaces.MultiDiscrete):
            picks = [logits.argmax() for logits in self._pieces(inside)]
            return (np.reshape(picks, space.shape) + space.start).astype(space.dtype)
        pairs = zip(self.children, self._pieces(inside), strict=True)
        actions = {key: child.legal(piece) for (key, child), piece in pairs}
        return actions if isinstance(space, spaces.Dict) else tuple(actions.values())

    def effect(self, inside: np.ndarray) -> np.ndarray:  # [B, A] -> [B, A]
        """What a model is told of an action: outputs that act alike become one vector."""
        if isinstance(self.space, spaces.Box):
            return self.inside(self.box(inside))
        if isinstance(self.space, spaces.MultiBinary):
            return (inside > 0).astype(np.float32)
        if self.children:
            pairs = zip(self.children, self._pieces(inside), strict=True)
            return np.concatenate([child.effect(piece) for (_, child), piece in pairs], -1)
        return np.concatenate([np.eye(p.shape[-1], dtype=np.float32)[p.argmax(-1)] for p in self._pieces(inside)], -1)

    def widths(self) -> list[int]:
        """The sizes of the children, or of the groups of logits."""
        if isinstance(self.space, spaces.MultiDiscrete):
            return self.space.nvec.reshape(-1).tolist()
        return [child.size for _, child in self.children] or [self.size]

    def _pieces(self, inside: np.ndarray) -> list[np.ndarray]:
        return np.split(inside, np.cumsum(self.widths())[:-1], -1)
