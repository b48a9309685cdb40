"""Search spaces in an experiment file, and the settings of the search over them."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from pydantic import Field, PositiveInt

from raywm import seeds
from raywm.errors import InputError
from raywm.experiments.document import is_space
from raywm.settings import Settings

MAX_TRIALS = 10_000
FIXED = ("seed", "seeds", "workers", "resources", "inference", "checkpoint", "watchers", "tune")


class TuneSettings(Settings):
    samples: int = Field(1, ge=1, le=MAX_TRIALS)
    """Configurations drawn from the random spaces, at each point of the grid."""
    searcher: Literal["random", "optuna"] = "random"
    """How configurations are drawn. Optuna proposes each from the scores so far."""
    scheduler: Literal["none", "asha", "pbt"] = "none"
    """`asha` stops weak configurations early; `pbt` has them copy and mutate strong ones."""
    interval: PositiveInt | None = None
    """Real steps before ASHA's first cut, or between PBT's rounds. Default: a ninth of `stop.env_steps`."""
    reduction: int = Field(3, ge=2)
    """ASHA keeps one configuration in this many at each cut."""
    concurrent: PositiveInt | None = None
    """Most trials that run at once. Default: as many as there are cores for."""


@dataclass(frozen=True)
class Space:
    kind: str
    values: list[Any]

    def draw(self, rng: np.random.Generator) -> Any:
        if self.kind in ("grid", "choice"):
            return self.values[rng.integers(len(self.values))]
        if self.kind == "loguniform":
            return float(np.exp(rng.uniform(*np.log(self.values))))
        low, high = self.values
        return int(rng.integers(low, high + 1)) if self.kind == "randint" else float(rng.uniform(low, high))


def find_spaces(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Space]]:
    for name, value in values.items():
        key = f"{prefix}{name}"
        if is_space(value, key):
            yield key, _space(key, *next(iter(value.items())))
        elif isinstance(value, dict):
            yield from find_spaces(value, key + ".")


def _space(key: str, kind: str, values: Any) -> Space:
    if key.split(".")[0] in FIXED:
        advice = "Use seeds: [0, 1, 2]." if "seed" in key else "Give one value."
        raise InputError(f"cannot be searched. {advice}", key)
    if key == "algorithm" and kind != "grid":
        raise InputError("can only be compared, as in {grid: [ppo, sac, es]}.", key)
    if not isinstance(values, list) or not values:
        raise InputError(f"{kind} takes a list, as in {{{kind}: [1, 2]}}.", key)
    if kind not in ("grid", "choice"):
        _check_range(key, kind, values)
    return Space(kind, values)


def _check_range(key: str, kind: str, ends: list[Any]) -> None:
    whole = kind == "randint"
    number = int if whole else int | float
    if len(ends) != 2 or not all(isinstance(end, number) and math.isfinite(end) for end in ends):
        wanted = "two whole numbers" if whole else "two numbers"
        raise InputError(f"{kind} takes {wanted}, [low, high]; got {ends}.", key)
    low, high = ends
    if kind == "loguniform" and not 0 < low < high:
        raise InputError(f"{kind} needs 0 < low < high; got {ends}.", key)
    if low >= high:
        raise InputError(f"{kind} needs low < high; got {ends}.", key)


def count_configurations(spaces: dict[str, Space], tune: TuneSettings) -> int:
    if tune.searcher == "optuna":
        return tune.samples
    return tune.samples * math.prod(len(space.values) for space in spaces.values() if space.kind == "grid")


def configurations(spaces: dict[str, Space], tune: TuneSettings, seed: int) -> Iterator[dict[str, Any]]:
    """Every grid point for each sample. More samples extend the sequence and leave its start as it was."""
    grid = {key: space.values for key, space in spaces.items() if space.kind == "grid"}
    for sample in range(tune.samples):
        for index, point in enumerate(itertools.product(*grid.values())):
            rng = seeds.rng(seed, seeds.Purpose.CONFIGURATION, sample, index)
            yield {key: space.draw(rng) for key, space in spaces.items()} | dict(zip(grid, point, strict=True))
