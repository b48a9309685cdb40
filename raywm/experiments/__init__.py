"""Experiment files: YAML, overrides, search spaces, the schema and the shipped files."""

import os
from collections.abc import Mapping
from typing import Any

Source = str | os.PathLike[str] | Mapping[str, Any]  # A file, a shipped name or a dict.
