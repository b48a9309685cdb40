"""The groups of keys that a World Models experiment is made of."""

from typing import Annotated, Literal

import numpy as np
from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from raywm.algorithms.ppo.settings import PPOUpdates, Size
from raywm.errors import InputError
from raywm.models.precision import Precision
from raywm.schedules import Length, Rate
from raywm.settings import Decay, Settings, Widths

Unit = Annotated[float, Field(ge=-1, le=1)]
Dropout = Annotated[float, Field(ge=0, lt=1)]


class CollectSettings(Settings):
    episodes: Annotated[int, Field(ge=2, le=10_000_000)] | Literal["auto"] = "auto"
    """Episodes collected at the start; one in ten is held out. `auto` is 200, or fewer if `stop` is short."""
    hold: PositiveInt = 10
    """A random action is kept for 1 to this many decisions."""
    low: tuple[Unit, ...] = (-1.0,)
    """Lowest random action, in [-1, 1]: one number, or one for each action."""
    high: tuple[Unit, ...] = (1.0,)
    """Highest random action."""
    noise: NonNegativeFloat | Annotated[tuple[NonNegativeFloat, ...], Field(min_length=1)] = 0.1
    """Noise on the controller's actions when it collects, in later rounds. Shards take a list's values in turn."""

    def noise_of(self, shard: int) -> float:
        return self.noise[shard % len(self.noise)] if isinstance(self.noise, tuple) else self.noise

    def check_actions(self, actions: int) -> None:
        for name in ("low", "high"):
            if len(getattr(self, name)) not in (1, actions):
                raise InputError(f"needs 1 or {actions} numbers, one for each action.", f"collect.{name}")
        if np.greater(self.low, self.high).any():
            raise InputError("is above collect.high.", "collect.low")


class VAESettings(Settings):
    batches: PositiveInt | Literal["auto"] = "auto"
    """Gradient steps. `auto` is 2,000, or fewer if `stop.minutes` is short."""
    batch: int = Field(64, ge=1, le=16_384)
    """Frames in a batch."""
    learning_rate: Rate = 1e-3
    """Adam's step size. A number falls to a tenth over the last third of the batches."""
    kl_floor: NonNegativeFloat = 0.5
    """The total KL is not pushed below this for each dimension of z."""
    start_from_mean: bool | Literal["auto"] = "auto"
    """Start the decoder at the frames' mean colour. `auto`: if nine pixels in ten are one plain ground."""
    sprite_weight: Annotated[float, Field(ge=1, le=1e6)] | Literal["auto"] = "auto"
    """Weight of the pixels that stand out from the commonest colour. `auto` is 10 on a plain ground, and else 1."""


class MemorySettings(Settings):
    batches: NonNegativeInt | Literal["auto"] = "auto"
    """Gradient steps; 0 leaves M untrained, as a control. `auto` is 1,000, or fewer if `stop.minutes` is short."""
    batch: int = Field(32, ge=1, le=16_384)
    """Sequences in a batch."""
    sequence: int = Field(64, ge=1, le=100_000)
    """Steps that a gradient flows back through. M's state is carried on through the rest of an episode."""
    learning_rate: Rate = 1e-3
    """Adam's step size. A number falls to a tenth over the last third of the batches."""
    done_weight: PositiveFloat = 10.0
    """Weight of endings in the loss. Dreams divide it out again."""
    reward_head: bool = True
    """Learn to predict the reward."""
    dropout: Dropout = 0.0
    """Share of z and h that is hidden from the LSTM in training, for a whole sequence. It makes training slower."""


class ModelSettings(Settings):
    source: str | None = Field(None, alias="from")
    """A run (or one of its trials) whose V and M are used as they are. Sizes and `frames` are taken from it."""
    latent: int = Field(32, ge=1, le=16_384)
    """Size of z."""
    width: int = Field(16, ge=1, le=512)
    """Channels of V's first layer; each later one doubles them, up to 8 times. The paper has 32."""
    hidden: int = Field(256, ge=1, le=8192)
    """Units of M's LSTM."""
    mixtures: int = Field(5, ge=1, le=64)
    """Gaussians for each dimension of z."""
    sample: bool = True
    """Sample z, at every stage. If false, every stage uses its mean."""
    precision: Precision = "auto"
    """`auto` is bf16 on each machine that has it. Validation and exported policies always use fp32."""
    vae: VAESettings = VAESettings()
    """Training V."""
    memory: MemorySettings = MemorySettings()
    """Training M."""


class DreamSettings(Settings):
    temperature: float = Field(1.0, ge=1e-6)
    """τ: mixture weights follow exp(logit/τ), and each σ is scaled by √τ."""
    reward: Literal["head", "alive"] = "head"
    """M's predicted reward, or 1 for each real step survived."""
    max_steps: Length | None = None
    """Length of the longest dream, in real steps. Default: the environment's limit, or 1,000."""
    start: Literal["first", "anywhere"] = "first"
    """Dreams begin at real first frames, or anywhere in recorded episodes, which suits a short `max_steps`."""
    endings: Literal["sampled", "expected"] = "sampled"
    """`expected` draws no ending, and weighs each reward by the chance of lasting until it. Returns vary far less."""
    dropout: Dropout = 0.0
    """Share of z and h that is hidden from the LSTM, drawn anew at each step. Train M with `memory.dropout` for it."""
    penalty: NonNegativeFloat = 0.0
    """With no environment: usual rewards that a step loses for each unit by which two Ms disagree. 0.5 there."""


class DreamPPOSettings(PPOUpdates):
    dreams: Size = 512
    """Dreams in a generation."""
    critic_hidden: Widths = (128, 128)
    """Widths of the critic's hidden layers."""


class RoundSettings(Settings):
    count: PositiveInt = 1
    """Rounds. Each later one collects with the controller, refits V and M, and evolves on."""
    generations: PositiveInt = 50
    """Generations in each round but the last, which goes on until `stop`."""
    share: Decay = 0.5
    """A later round's episodes and batches, as a share of the first's."""


class PatienceSettings(Settings):
    steps: PositiveInt
    """Real steps with no positive reward. `patience: 50` is short for `{steps: 50}`."""
    terminates: bool | Literal["auto"] = "auto"
    """Whether M learns the cut as an ending, or as a time limit. `auto`: as an ending, if the controller dreams."""
