"""Comparing trials' settings, each a flat mapping by dotted key."""

import json
from collections.abc import Collection
from typing import Any

from raywm.stored import Tree

_CLOCKS = {"env_steps": "steps", "iterations": "iterations"}


def is_schedule(value: Any) -> bool:
    if not isinstance(value, dict) or not value.keys() <= _CLOCKS.keys():
        return False
    given = [points for points in value.values() if points]
    return len(given) == 1 and isinstance(given[0], list) and all(map(_is_point, given[0]))


def _is_point(point: Any) -> bool:
    return isinstance(point, list) and len(point) == 2 and all(isinstance(each, int | float) for each in point)


def show(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    if is_schedule(value):
        clock, points = next((clock, points) for clock, points in value.items() if points)
        return ", ".join(f"{show(level)} at {time:,.0f}" for time, level in points) + f" {_CLOCKS[clock]}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def differing(settings: Collection[Tree]) -> list[str]:
    """The keys whose values differ. One that only some algorithms have is compared among those."""
    keys = []
    for key in dict.fromkeys(key for each in settings for key in each):
        owners = {each["algorithm"] for each in settings if key in each}
        if len({json.dumps(each.get(key)) for each in settings if each["algorithm"] in owners}) > 1:
            keys.append(key)
    return keys


def tell_apart(settings: list[Tree], searched: tuple[str, ...]) -> list[list[str]]:
    """For each, the words that set it off from the others: `key=value`, or the name of an algorithm or PBT member."""
    keys = differing(settings)
    # Another search method, say, brings other defaults along, and they need not be spelt out.
    chosen = [key for key in keys if key.startswith(searched) or key.endswith(("algorithm", ".method"))]
    for fewer in ([key for key in keys if key == "pbt"], chosen):
        if len({json.dumps([each.get(key) for key in fewer]) for each in settings}) == len(settings):
            keys = fewer
            break
    return [[_word(key, each[key]) for key in keys if key in each] for each in settings]


def _word(key: str, value: Any) -> str:
    return value if key in ("algorithm", "pbt") else f"{key}={show(value)}"
