"""Settings that describe an environment and its family of tasks."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, model_validator

from raywm.errors import InputError
from raywm.schedules import END, Clock, KeywordSchedule
from raywm.settings import Settings
from raywm.worlds import ABSENT


class WrapperSettings(Settings):
    id: str
    """A name in `gymnasium.wrappers`, `package.module:Class`, or `file.py:Class`."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """Arguments after the environment."""


def named(given: Any) -> Any:
    """Let `Name` stand for `{id: Name}`."""
    return {"id": given} if isinstance(given, str) else given


def _tidy_name(name: str) -> str:
    return name if ":" in name else name.strip().lower()


class EnvSettings(Settings):
    id: str = Field(min_length=1)
    """A Gymnasium id, `package.module:Id-v0`, a class or factory as `my_env.py:MyEnv`, or an MJCF or URDF file."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """Arguments for the environment. For a curriculum, one may be a schedule: `{env_steps: [[0, 2], [1e5, 10]]}`."""
    wrappers: tuple[Annotated[WrapperSettings, BeforeValidator(named)], ...] = ()
    """Wrappers, innermost first: each a name, or `{id, kwargs}`."""
    max_steps: PositiveInt | None = None
    """Steps after which an episode is truncated. Default: the environment's own limit."""
    terminated: str | None = None
    """`file.py:function` from a batch of next observations to a batch of flags, for learned dynamics."""
    files: tuple[str, ...] = ()
    """More files, folders or glob patterns beside the experiment that the environment needs."""
    lockstep: bool | Literal["auto"] = "auto"
    """Whether several instances may share a process. `auto` says yes only for Gymnasium's own environments."""
    simulator: Annotated[str, AfterValidator(_tidy_name)] = "auto"
    """`auto` (the fastest), `gymnasium`, `mujoco.batch`, `vector`, `envpool`, `doom`, `numpy`, `file.py:Name`."""

    @model_validator(mode="after")
    def _schedules_are_whole(self) -> Self:
        self.curriculum()
        return self

    @property
    def is_absent(self) -> bool:
        return self.id == ABSENT

    def curriculum(self) -> dict[str, KeywordSchedule]:
        """The keywords that follow a schedule, by their dotted keys below `env`."""
        found: dict[str, KeywordSchedule] = {}
        self._with_schedules_as(found.setdefault)
        return found

    def at(self, clock: Clock = END) -> Self:
        """With each schedule's value at this point of a trial, and by default with its last."""
        return self._with_schedules_as(lambda _, schedule: schedule.at(clock))

    def _with_schedules_as(self, value_of: Callable[[str, KeywordSchedule], Any]) -> Self:
        def visit(given: Any, key: str) -> Any:
            if KeywordSchedule.is_meant(given):
                return value_of(key, _parse_schedule(given, key))
            if type(given) is dict:
                return {name: visit(value, f"{key}.{name}") for name, value in given.items()}
            return given

        wrappers = tuple(
            wrapper.model_copy(update={"kwargs": visit(wrapper.kwargs, f"wrappers.{index}.kwargs")})
            for index, wrapper in enumerate(self.wrappers)
        )
        return self.model_copy(update={"kwargs": visit(self.kwargs, "kwargs"), "wrappers": wrappers})

    def merged(self, changes: dict[str, Any]) -> "EnvSettings":
        """The end of any curriculum, with `changes` laid over it. Groups merge at any depth, and `files` are added."""
        final = self.at(END)
        if not changes:
            return final
        merged = laid_over({} if self.is_absent else final.dump(), changes)
        if isinstance(changes.get("files"), list):
            merged["files"] = [*self.files, *changes["files"]]
        return EnvSettings.parse(merged).at(END)


def _parse_schedule(given: dict[str, Any], key: str) -> KeywordSchedule:
    try:
        return KeywordSchedule.parse(given)
    except InputError as error:
        raise InputError(error.message, key) from None


def laid_over(base: Any, changes: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: laid_over(base.get(key), value) for key, value in changes.items()}


def _ordered(ends: tuple[float, float]) -> tuple[float, float]:
    low, high = ends
    if low >= high:
        raise InputError(f"the range {list(ends)} is {'empty' if low == high else 'reversed'}. Write [low, high].")
    return ends


Range = Annotated[tuple[float, float], AfterValidator(_ordered)]
Factors = Annotated[
    dict[str, Range], BeforeValidator(lambda given: {"all": given} if isinstance(given, list) else given)
]


class TaskRanges(Settings):
    mass: Factors = Field(default_factory=dict)
    """Range of a factor on mass and inertia: `[low, high]` for all bodies, or one range by body name."""
    friction: Factors = Field(default_factory=dict)
    """Range of a factor on sliding friction: for all geoms, or by geom name."""
    gear: Factors = Field(default_factory=dict)
    """Range of a factor on motor strength: for all actuators, or by the name of the joint that one drives."""
    gravity: Range | None = None
    """Range of a factor on gravity."""
    direction: tuple[Literal[-1, 1], ...] | None = Field(None, min_length=1)
    """Directions along x to choose from, such as `[-1, 1]`."""
    velocity: Range | None = None
    """Range of a target velocity along x. The forward reward becomes minus the distance from it."""

    @model_validator(mode="after")
    def _physical(self) -> Self:
        for field in ("mass", "friction"):
            if any(low <= 0 for low, _ in getattr(self, field).values()):
                raise InputError("factors must be above zero.", field)
        if self.direction and self.velocity:
            raise InputError("cannot be combined with direction. Use negative velocities to go backward.", "velocity")
        return self

    def ranges(self) -> dict[str, Any]:
        """Each varied quantity by its name in a task, such as `mass.torso` or `gravity`."""
        factors = {f"{f}.{name}": ends for f in ("mass", "friction", "gear") for name, ends in getattr(self, f).items()}
        others = {field: getattr(self, field) for field in ("gravity", "direction", "velocity") if getattr(self, field)}
        return dict(sorted(factors.items())) | others


class TaskSettings(TaskRanges):
    """With no ranges, tasks come from the environment's own `sample_task`."""

    test: TaskRanges | None = None
    """Ranges that replace the ones above for test tasks."""
    oracle: bool = False
    """Append the task to the observation."""

    @model_validator(mode="after")
    def _same_quantities(self) -> Self:
        unknown = self.test.ranges().keys() - self.ranges().keys() if self.test else None
        if unknown:
            known = ", ".join(self.ranges()) or "none"
            raise InputError(f"{', '.join(sorted(unknown))} has no training range. Those that have: {known}.", "test")
        return self
