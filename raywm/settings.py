"""The base of every group of settings."""

from typing import Annotated, Any, ClassVar, Literal, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from raywm.errors import InputError, UnknownSetting, nearest

Fraction = Annotated[float, Field(ge=0, le=1)]
Decay = Annotated[float, Field(gt=0, le=1)]
Width = Annotated[int, Field(ge=1, le=65_536)]
Widths = Annotated[tuple[Width, ...], Field(min_length=1, max_length=32)]


def _leaves(annotation: Any) -> set[Any]:
    """The plain types and literal values that an annotation admits."""
    arguments = get_args(annotation)
    if get_origin(annotation) is Annotated:
        return _leaves(arguments[0])
    if get_origin(annotation) is Literal:
        return set(arguments)
    return set().union(*map(_leaves, arguments)) if arguments else {annotation}


class Settings(BaseModel):
    """Frozen, with unknown keys refused. A field's docstring is its line in the settings reference."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        ser_json_inf_nan="constants",  # Kwargs may be infinite, and must still be so when a run's record is read.
        validate_by_name=True,
        serialize_by_alias=True,
        defer_build=True,
    )
    read_if: ClassVar[dict[str, tuple[str, Any]]] = {}  # a setting, and the value of another without which it is idle

    def idle(self) -> dict[str, str | None]:
        """Keys that nothing reads. Each gives what it lacks, or None if it has its default."""
        found: dict[str, str | None] = {}
        for name, (other, needed) in self.read_if.items():
            if getattr(self, other) != needed:
                changed = getattr(self, name) != type(self).model_fields[name].default
                found[name] = f"{other}: {str(needed).lower()}" if changed else None
        for name, group in self:
            if isinstance(group, Settings):
                found |= {f"{name}.{key}": lack for key, lack in group.idle().items()}
        return found

    @model_validator(mode="before")
    @classmethod
    def _as_people_type(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        fields = {field.alias or name: field for name, field in cls.model_fields.items()}
        tidy = {}
        for key, value in given.items():
            field = fields.get(key) or cls.model_fields.get(key)
            if field is None:
                raise UnknownSetting(f"unknown setting. {nearest(key, fields)}", str(key))
            admitted = _leaves(field.annotation)
            if isinstance(value, bool) and not admitted & {bool, Any}:
                raise InputError(f"cannot be {str(value).lower()}; it is not a switch.", key)
            if int in admitted and float not in admitted and getattr(value, "may_be_thousands", False):
                raise InputError(f"{value:.3f} is ambiguous. Write {value * 1000:.0f} or {value:g}.", key)
            names = sorted(leaf for leaf in admitted if isinstance(leaf, str))
            if isinstance(value, str) and names and str not in admitted:
                value = value.strip().lower()
                if value not in names and not admitted & {int, float, bool}:
                    raise InputError(f"unknown value {value!r}. {nearest(value, names)}", key)
            tidy[key] = value
        return tidy

    @classmethod
    def parse(cls, given: Any, group: str | None = None) -> Any:
        """Validate, turning the first fault into an InputError that names its dotted key, below any `group`."""
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise _explain(error, given).below(group) from None

    def dump(self) -> dict[str, Any]:
        return self.model_dump(mode="json")


def _explain(error: ValidationError, given: Any) -> InputError:
    faults = error.errors()
    fault, path, value = faults[0], [], given
    for part in fault["loc"]:  # pydantic's locations also name the branches of unions
        if (isinstance(value, dict) and part in value) or (isinstance(value, list) and isinstance(part, int)):
            path.append(str(part))
            value = value[part]  # type: ignore[index]
    cause = fault.get("ctx", {}).get("error")
    if isinstance(cause, InputError):
        return cause.below(".".join(path))
    if fault["type"] == "missing":
        return InputError("is required. Add it to the experiment.", ".".join([*path, str(fault["loc"][-1])]))
    if fault["type"] in ("model_type", "model_attributes_type", "dict_type"):
        return InputError(f"should be a group of settings such as {{name: value}}, not {value!r}.", ".".join(path))
    branches = [
        other
        for other in faults
        if other["loc"][: len(path)] == fault["loc"][: len(path)] and other["input"] is fault["input"]
    ]
    wants = dict.fromkeys(other["msg"].removeprefix("Input ").partition(", unable")[0] for other in branches or [fault])
    return InputError(f"{', or '.join(wants).replace('valid tuple', 'list')}; got {value!r}.", ".".join(path) or None)
