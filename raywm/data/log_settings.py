"""The `data` setting of the algorithms that learn from vectors. Importing this loads no Arrow."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from raywm.settings import Settings


def _listed(given: Any) -> Any:
    return [given] if isinstance(given, str | int | float) else given


Names = Annotated[
    tuple[str, ...], Field(min_length=1), BeforeValidator(_listed, json_schema_input_type=str | list[str])
]
Bounds = Annotated[
    tuple[float, ...], Field(min_length=1), BeforeValidator(_listed, json_schema_input_type=float | list[float])
]


class LogSettings(Settings):
    path: str
    """A CSV or Parquet file with a row for each step. `data: FILE` is short for `{path: FILE}`."""
    observations: Names = ("observation",)
    """The columns of what was observed."""
    actions: Names = ("action",)
    """The columns of the action that answered it."""
    reward: str = "reward"
    """The column of the reward that followed."""
    episode: str | None = "episode"
    """The column that changes where a new episode begins. The file need not have this default, nor the next four."""
    step: str | None = "step"
    """A count or a time, which must rise evenly within an episode."""
    terminated: str | None = "terminated"
    """True where the action ended the episode for good."""
    truncated: str | None = "truncated"
    """True where the episode was only cut short."""
    final_observations: Names = ("final_observation",)
    """In an episode's last row, what was observed after its action."""
    low: Bounds | None = None
    """With no environment, the lowest action: one number, or one for each. Default: as recorded, or the lowest seen."""
    high: Bounds | None = None
    """The highest action."""

    def is_optional(self, key: str) -> bool:
        """Whether the file may lack the columns under this key."""
        is_default = getattr(self, key) == type(self).model_fields[key].default
        return is_default and key not in ("observations", "actions", "reward")


def with_path(given: Any) -> Any:
    """Let `FILE` stand for `{path: FILE}`."""
    return {"path": given} if isinstance(given, str) else given
