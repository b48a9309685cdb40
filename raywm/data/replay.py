"""A ring of float32 rows, sampled in constant time."""

import numpy as np
import torch
from torch import Tensor

from raywm.devices import take, upload
from raywm.stored import Tree

UPLOADED_ROWS = 2**14  # At a time, so that a GPU never holds a whole replay twice.


class Replay:
    """Holds the latest `size` rows, each known by its position among all that were ever added.

    The array is allocated once and never copied; the system gives it memory only as it fills. `spare` older rows stay
    readable by position, for work that has to be repeated from a checkpoint.
    """

    def __init__(self, size: int, width: int, spare: int = 0) -> None:
        self.size = size
        self.added = 0
        self._rows = np.empty((size + spare, width), np.float32)
        self._copy: Tensor | None = None  # On the learner's GPU.
        self._copied = 0  # The position up to which that is true.

    def __len__(self) -> int:
        return min(self.added, self.size)

    @property
    def span(self) -> tuple[int, int]:
        """The positions that are held: the first, and one past the last."""
        return self.added - len(self), self.added

    @property
    def filled(self) -> np.ndarray:
        """A view of all readable rows, in no particular order."""
        return self._rows[: self.added]

    def add(self, rows: np.ndarray) -> None:
        self.added += len(rows)
        rows = rows[-len(self._rows) :]
        self._rows[np.arange(self.added - len(rows), self.added) % len(self._rows)] = rows

    def at(self, positions: np.ndarray) -> np.ndarray:
        return self._rows.take(positions % len(self._rows), 0)

    def filled_on(self, device: str) -> Tensor:
        """`filled` as a tensor. A GPU keeps a copy, to which each row is sent once."""
        if device == "cpu":
            return torch.from_numpy(self.filled)
        capacity = len(self._rows)
        if self._copy is None:
            self._copy = torch.empty(self._rows.shape, device=device)
        self._copied = max(self._copied, self.added - capacity)
        while self._copied < self.added:
            start = self._copied % capacity
            stop = min(capacity, start + self.added - self._copied, start + UPLOADED_ROWS)
            self._copy[start:stop] = upload(self._rows[start:stop], device)
            self._copied += stop - start
        return self._copy[: self.added]

    def tensor_at(self, positions: np.ndarray, device: str) -> Tensor:
        return take(self.filled_on(device), positions % len(self._rows))

    def sample(self, shape: int | tuple[int, ...], rng: np.random.Generator, device: str) -> Tensor:
        return self.tensor_at(rng.integers(*self.span, size=shape), device)

    def state(self) -> Tree:
        """The rows are a view. A checkpoint writes only those of its chunks that changed."""
        return {"rows": self.filled, "added": self.added}

    def load(self, state: Tree) -> None:
        self.added = state["added"]
        self._copied = 0
        self._rows[: len(state["rows"])] = state["rows"]
