"""Loading an experiment: its file, its overrides, and everything on disk that its settings name."""

import contextlib
import os
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from raywm.errors import InputError
from raywm.experiments import Source
from raywm.experiments.document import Document, read_document
from raywm.experiments.overrides import Overrides, apply_overrides, change_inputs
from raywm.experiments.plan import Plan
from raywm.experiments.python_values import PythonValues
from raywm.experiments.shipped import FOLDER, find_experiment
from raywm.runs.run import open_run
from raywm.stored import leaves
from raywm.user_code import Code


def load_plan(source: Source, overrides: Overrides = None) -> Plan:
    from_python = PythonValues()
    if isinstance(source, Mapping):
        document = Document(from_python.plain(source))
        name = "run"
        root = Path.cwd()
    else:
        path = find_experiment(os.fspath(source))
        document = read_document(path)
        name = path.stem
        root = Path.cwd() if path.parent == FOLDER else path.absolute().parent
    if isinstance(overrides, Mapping):
        overrides = {key: from_python.plain(value, key) for key, value in overrides.items()}
    apply_overrides(document, overrides)
    change_inputs(document.values, partial(_anchored, root))
    try:
        made = from_python.finish(document.values)
        code = _gather(document.values, root, made)
    except InputError as error:
        raise document.locate(error) from None
    return Plan(name, document, code)


def _gather(values: Mapping[str, Any], root: Path, made: Mapping[str, bytes]) -> Code:
    mentions: list[str] = []  # Each `file.py:Name`, and any text under `env` or `kwargs`.
    patterns: list[str] = []
    env_ids: list[str] = []
    for path, leaf in leaves(dict(values)).items():
        keys = re.sub(r"^(eval|test)/env/", "env/", path).split("/")
        if not isinstance(leaf, str):
            continue
        if keys[:2] == ["env", "files"]:
            patterns.append(leaf)
        elif path == "env" or path.startswith("env/id"):
            env_ids.append(leaf)
        elif keys[0] == "watchers" and "kwargs" in keys:
            continue  # Watchers run on the caller's side, with the caller's files.
        elif ":" in leaf or "kwargs" in keys or keys[0] == "env":
            mentions.append(leaf)
    return Code.gather(root, [*env_ids, *mentions], patterns, made)


def _anchored(root: Path, text: str) -> str:
    """An absolute path: beside the experiment if the input is there, else from the working folder.

    A run of several trials stands for the one that `raywm eval` would score, if that one has a policy yet.
    """
    path = Path(text).expanduser()
    path = root / path if (root / path).exists() else path.absolute()
    with contextlib.suppress(InputError):
        run = open_run(path)
        if len(run.trials) > 1 and run.trial().policy_path("last").exists():
            return str(run.trial().path)
    return str(path)
