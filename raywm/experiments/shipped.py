"""The experiments that come with raywm."""

import json
from pathlib import Path

from raywm.errors import InputError, nearest

_PACKAGE = Path(__file__).parents[1]
FOLDER = _PACKAGE / "tune_configs" if (_PACKAGE / "tune_configs").is_dir() else _PACKAGE.parent / "tune_configs"
MEASURED = FOLDER / "measured.json"  # `make docs` writes it from the benchmarks' records.


def shipped() -> dict[str, str]:
    """Each name, with the comment on its file's first line."""
    paths = sorted(FOLDER.glob("*.yaml"), key=lambda path: path.stem)
    return {path.stem: path.read_text().partition("\n")[0].lstrip("# ") for path in paths}


def measured() -> dict[str, str]:
    """A sentence with the score and the time of each experiment that has a record, or an estimate of its time."""
    return json.loads(MEASURED.read_text())


def find_experiment(name: str) -> Path:
    path = Path(name).expanduser()
    if path.exists() and not path.is_dir():
        return path
    stem = name.lower().removeprefix("tune_configs/").removesuffix(".yaml")
    if stem in shipped():
        return FOLDER / f"{stem}.yaml"
    if (path / "run.json").is_file():
        raise InputError(f"{name} is a run, not an experiment. To go on with it: raywm resume {name}")
    hint = nearest(stem, shipped(), show=0)
    raise InputError(f"{name} is neither a file nor a shipped experiment. {hint} See: raywm list".replace("  ", " "))
