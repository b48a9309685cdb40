"""Settings of the searches, chosen by `method`."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    Tag,
    model_validator,
)

from raywm import user_code
from raywm.errors import InputError, nearest
from raywm.schedules import Rate, Schedule
from raywm.settings import Decay, Fraction, Settings

MAX_DENSE_BYTES = 2 * 2**30
MAX_FULL_COVARIANCE = 10_000


class SearchBase(Settings):
    population: int = Field(32, ge=2, le=1_000_000)
    """Members in a generation."""
    sigma: PositiveFloat = 0.1
    """Standard deviation of the parameter noise at the start."""
    weight_decay: NonNegativeFloat = 0.0
    """Pull toward zero: on the gradient, or for `cem` and `cma` as a penalty on the mean squared parameter."""

    paired: ClassVar[bool] = True  # It learns from the difference within mirrored pairs.
    compares_pairs: ClassVar[bool] = False  # It also learns from which pairs, or members, did better than others.

    @model_validator(mode="after")
    def _whole_pairs(self) -> Self:
        if self.paired and self.population % 2:
            raise InputError(f"must be even, as members are mirrored pairs. Use {self.population + 1}.", "population")
        return self

    def check(self, dimension: int) -> None:
        """Refuse a problem that the search cannot take on, before anything is allocated."""

    def memory(self, dimension: int) -> int:
        """The bytes that the search holds for this many parameters: its state, and a step's temporaries."""
        return 48 * dimension


class GradientBase(SearchBase):
    learning_rate: Rate = 0.03
    """Step size, before any decay."""
    learning_rate_decay: Decay = 1.0
    """Factor on the step size at each generation."""
    learning_rate_floor: NonNegativeFloat = 0.001
    """The step size does not decay below this."""


class ScheduledSigma(GradientBase):
    sigma_decay: Decay = 1.0
    """Factor on `sigma` at each generation."""
    sigma_floor: NonNegativeFloat = 0.01
    """`sigma` does not decay below this."""
    rank: int | None = Field(None, ge=1, le=1024)
    """Perturb each weight matrix by noise of this rank, which makes large networks cheap. Default: dense noise."""


class OpenESSettings(ScheduledSigma):
    method: Literal["openes"] = "openes"
    """Centred ranks and Adam (Salimans et al. 2017)."""
    sigma_decay: Decay = 0.999
    """Factor on `sigma` at each generation."""
    weight_decay: NonNegativeFloat = 0.005
    """Pull toward zero: on the gradient, or for `cem` and `cma` as a penalty on the mean squared parameter."""


class NESSettings(ScheduledSigma):
    method: Literal["nes"] = "nes"
    """Log-rank utilities and plain ascent (Wierstra et al. 2014)."""
    learning_rate: Rate = 0.01
    """Step size, before any decay; the step is this over `sigma`."""


class ARSSettings(ScheduledSigma):
    method: Literal["ars"] = "ars"
    """Augmented random search (Mania et al. 2018)."""
    top: PositiveInt | None = None
    """Pairs that make the step. Default: the better half."""

    @model_validator(mode="after")
    def _top_fits(self) -> Self:
        if self.top and self.top > self.population // 2:
            raise InputError(f"cannot exceed the {self.population // 2} pairs of the population.", "top")
        return self


class PGPESettings(GradientBase):
    method: Literal["pgpe"] = "pgpe"
    """A learned σ for every parameter (Sehnke et al. 2010)."""
    optimizer: Literal["adam", "clipup"] = "adam"
    """The rule that moves the mean."""
    max_speed: PositiveFloat | None = None
    """ClipUp's longest step. Default: twice the learning rate."""
    momentum: Fraction = 0.9
    """ClipUp's momentum."""
    sigma_learning_rate: NonNegativeFloat | Schedule = 0.1
    """Step size for σ."""
    sigma_max_change: float = Field(0.2, gt=0, lt=1)
    """Largest relative change of σ in a generation."""
    ranks: bool = True
    """Use centred ranks in place of raw returns."""

    compares_pairs: ClassVar[bool] = True
    read_if: ClassVar = dict.fromkeys(("max_speed", "momentum"), ("optimizer", "clipup"))


class CEMSettings(SearchBase):
    method: Literal["cem"] = "cem"
    """The separable cross-entropy method (Pourchot and Sigaud 2019)."""
    elites: PositiveInt | None = None
    """Members that make the next distribution. Default: half."""
    damping: NonNegativeFloat = 1e-3
    """Variance added at each generation, at the start."""
    damping_floor: NonNegativeFloat = 1e-5
    """What the added variance decays to."""
    damping_decay: Fraction = 0.95
    """Share of the gap to the floor that remains after a generation."""
    elitism: bool = False
    """Put the previous generation's best member in the last slot."""

    paired: ClassVar[bool] = False
    compares_pairs: ClassVar[bool] = True

    @model_validator(mode="after")
    def _elites_fit(self) -> Self:
        if self.elites and self.elites > self.population:
            raise InputError(f"cannot exceed the population of {self.population}.", "elites")
        return self


class CMASettings(SearchBase):
    method: Literal["cma"] = "cma"
    """CMA-ES, by pycma."""
    population: int = Field(32, ge=4, le=1_000_000)
    """Members in a generation."""
    diagonal: bool = False
    """Learn only the diagonal of the covariance, which suits large policies."""

    paired: ClassVar[bool] = False
    compares_pairs: ClassVar[bool] = True

    def check(self, dimension: int) -> None:
        if not self.diagonal and dimension > MAX_FULL_COVARIANCE:
            raise InputError(
                f"a full covariance over {dimension:,} parameters takes {8 * dimension**2 / 1e9:.1f} GB a matrix; the "
                f"limit is {MAX_FULL_COVARIANCE:,} parameters. Set search.diagonal: true, or use a smaller policy.",
                "search.method",
            )
        size = 8 * self.population * dimension
        if size > MAX_DENSE_BYTES:
            raise InputError(
                f"cma holds its whole population, here {size / 2**30:.1f} GiB; the limit is "
                f"{MAX_DENSE_BYTES >> 30} GiB. Use fewer members, or openes, which holds only seeds.",
                "search.population",
            )

    def memory(self, dimension: int) -> int:
        covariance = 0 if self.diagonal else 32 * dimension**2
        return super().memory(dimension) + 32 * self.population * dimension + covariance


Choosable = Literal["policy", "population", "sigma", "episodes"]


class AutoSettings(SearchBase):
    method: Literal["auto"] = "auto"
    """Choose a search for the problem, and change it when progress stalls. Only `algorithm: es` has it."""
    chooses: tuple[Choosable, ...] = ()
    """What else it may choose and change. Default: each of these that the experiment does not give."""
    costly: bool | Literal["auto"] = "auto"
    """Spare real steps: keep generations and reviews small. `auto`: if the check finds that a step takes over 2 ms."""

    def idle(self) -> dict[str, str | None]:
        overruled = "sigma" in self.chooses and self.sigma != SearchBase.model_fields["sigma"].default
        return {"sigma": "search.chooses without sigma"} if overruled else {}


class OwnSearchSettings(SearchBase):
    method: str = Field(pattern=":")
    """A class of your own with `ask` and `tell`, as `file.py:Name`."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """Arguments for it, after `start`, `population` and `sigma`."""

    paired: ClassVar[bool] = False
    compares_pairs: ClassVar[bool] = True

    def check(self, dimension: int) -> None:
        user_code.resolve(self.method, "search.method")

    def memory(self, dimension: int) -> int:
        return super().memory(dimension) + 24 * self.population * dimension


METHODS: dict[str, type[SearchBase]] = {
    "openes": OpenESSettings,
    "nes": NESSettings,
    "ars": ARSSettings,
    "pgpe": PGPESettings,
    "cem": CEMSettings,
    "cma": CMASettings,
    "auto": AutoSettings,
}


def settings_class(method: Any) -> type[SearchBase] | None:
    """The settings of the search that `search.method` names, as it was typed."""
    if ":" in str(method):
        return OwnSearchSettings
    return METHODS.get(str(method).strip().lower())


def _with_method(given: Any) -> Any:
    if not isinstance(given, dict):
        return given
    method = str(given.get("method", "openes")).strip()
    kind = settings_class(method)
    if kind is None:
        hint = nearest(method, METHODS)
        raise InputError(f"unknown search {method!r}. {hint} For your own, write file.py:Name.", "method")
    if given.get("rank") and "rank" not in kind.model_fields:
        raise InputError(f"{method} cannot use low-rank noise. Use openes, nes or ars, or remove it.", "rank")
    if "rank" not in kind.model_fields:
        given = {key: value for key, value in given.items() if key != "rank"}
    if "method" not in given:
        return given
    return {**given, "method": method if kind is OwnSearchSettings else method.lower()}


def _tag(given: Any) -> str:
    """Anything that is not a group goes to the default search, which says what a group looks like."""
    method = given.get("method", "openes") if isinstance(given, dict) else getattr(given, "method", "openes")
    return str(method) if method in METHODS else "own"


# Pydantic describes only a discriminator that is a field's name, so the schema is told of this one.
_IN_SCHEMA: dict[str, Any] = {"propertyName": "method"}
SearchSettings = Annotated[
    Annotated[OpenESSettings, Tag("openes")]
    | Annotated[NESSettings, Tag("nes")]
    | Annotated[ARSSettings, Tag("ars")]
    | Annotated[PGPESettings, Tag("pgpe")]
    | Annotated[CEMSettings, Tag("cem")]
    | Annotated[CMASettings, Tag("cma")]
    | Annotated[AutoSettings, Tag("auto")]
    | Annotated[OwnSearchSettings, Tag("own")],
    Discriminator(_tag),
    Field(json_schema_extra={"discriminator": _IN_SCHEMA}),
    BeforeValidator(_with_method),
]
