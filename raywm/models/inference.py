"""One way to call a model, whether it runs in this process or on a server. Importing it loads no torch."""

import hashlib
import importlib
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from raywm import stored
from raywm.models.precision import without_tf32
from raywm.stored import Tree

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
Arrays = tuple[np.ndarray, ...]
# A fixed table, because a policy file names its kind and must not be able to name code.
KINDS = {
    "world_model": "raywm.models.world_model",
    "paired": "raywm.models.paired",
    "dynamics": "raywm.models.dynamics",
}


class Shared(Protocol[T_co]):
    """A large value that many jobs read, sent once."""

    def get(self) -> T_co: ...


@dataclass(frozen=True)
class Held(Generic[T]):
    value: T

    def get(self) -> T:
        return self.value


@dataclass(frozen=True)
class ModelRef:
    version: str
    tree: Shared[Tree]  # Its kind, sizes and weights.
    precision: str = "fp32"  # `auto` is settled on the machine that loads it.


def version_of(tree: Tree) -> str:
    return hashlib.sha256(stored.pack("model", tree)).hexdigest()[:16]


def load_model(tree: Tree, device: str = "cpu", precision: str = "fp32") -> Any:
    """A model whose methods map a batch of tensors to a tuple of tensors, row by row."""
    return importlib.import_module(KINDS[tree["kind"]]).load(tree, device, precision)


def local_call(model: Any) -> Callable[..., Arrays]:
    """On one thread: more change the bits, and on a few rows they only wait for each other."""
    import torch

    from raywm.devices import upload
    from raywm.models.torch_state import threads

    def call(method: str, *arrays: np.ndarray) -> Arrays:
        with torch.inference_mode(), threads(1), without_tf32(model.device):
            # These are copies, since results can depend on how an array that came from Ray happens to be aligned.
            outputs = getattr(model, method)(*(upload(array, model.device) for array in arrays))
            return tuple(output.cpu().numpy() for output in outputs)

    return call


class Models(Protocol):
    def call(self, model: ModelRef, method: str, *arrays: np.ndarray) -> Arrays: ...

    def run_beside(self, work: Callable[["LocalModels"], T], place: float) -> T:
        """Do `work` in the process that holds the models. Among several, `place` picks one, from 0 to 1."""


class LocalModels:
    """Runs models here, loading each version once and keeping the latest few."""

    def __init__(self, device: str = "cpu", keep: int = 4) -> None:
        self.device = device
        self._keep = keep
        self._loaded: OrderedDict[tuple[str, str], Any] = OrderedDict()
        self.loads = 0

    def load(self, model: ModelRef) -> Any:
        key = model.version, model.precision
        if key not in self._loaded:
            self._loaded[key] = load_model(model.tree.get(), self.device, model.precision)
            self.loads += 1
            if len(self._loaded) > self._keep:
                self._loaded.popitem(last=False)
        self._loaded.move_to_end(key)
        return self._loaded[key]

    def call(self, model: ModelRef, method: str, *arrays: np.ndarray) -> Arrays:
        return local_call(self.load(model))(method, *arrays)

    def run_beside(self, work: Callable[["LocalModels"], T], place: float) -> T:
        return work(self)
