"""What a World Models policy sees, what V makes of it, and what M expects."""

from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from raywm import seeds
from raywm.models.inference import local_call
from raywm.policies.frames import to_rgb
from raywm.policies.policy import Policy

_CAPTION, _GAP = 22, 4  # pixels


class Dreamer:
    """Follows a real episode. M is given the policy's real actions, but a real frame only every `horizon` decisions."""

    def __init__(self, policy: Policy, seed: int, horizon: int) -> None:
        assert policy.vision and policy.frames
        self._policy, self._frames, self._horizon = policy, policy.frames, horizon
        self._call, self._rng = local_call(policy.world_model), seeds.rng(seed, seeds.Purpose.IMAGINE)
        self._temperature = np.full((1, 1), policy.vision["temperature"], np.float32)
        self._blank = np.zeros((1, policy.world_model.sizes.hidden), np.float32)
        self.ahead = 0  # decisions since M last saw reality

    def follow(self, step: int) -> None:
        """Call after the policy has acted at each real step."""
        decision, held = divmod(step, self._frames.action_repeat)
        if held:
            return
        h, c = self._advance(self._real)[1:] if decision else (self._blank, self._blank)
        self._real: tuple[np.ndarray, ...] = (self._policy.perception.z, h, c)
        self.ahead = decision % self._horizon
        self._dreamt: tuple[np.ndarray, ...] = self._advance(self._dreamt) if self.ahead else self._real
        self._action: Any = self._policy.last_effect

    def _advance(self, state: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
        z, h, c = state
        draws = self._rng.random(z.shape, np.float32), self._rng.standard_normal(z.shape, np.float32)
        return self._call("dream", z, self._action, h, c, self._temperature, *draws)[:3]

    def frames(self, shown: Any) -> list[np.ndarray]:
        """The real frame as V gets it, its reconstruction, and the dream."""
        (decoded,) = self._call("decode", np.concatenate([self._real[0], self._dreamt[0]]))
        return [self._frames.prepare(shown), *decoded]

    def picture(self, shown: Any) -> np.ndarray:
        captions = ["real", "reconstruction", f"dream, {self.ahead} ahead"]
        return np.asarray(_sheet([self.frames(shown)], captions, 256))


def _sheet(rows: list[list[np.ndarray]], captions: list[str], side: int, names: tuple[str, ...] = ()) -> Image.Image:
    left, cell = 110 if names else 0, side + _GAP
    sheet = Image.new("RGB", (left + cell * len(captions) - _GAP, _CAPTION + cell * len(rows) - _GAP), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(14)
    for column, caption in enumerate(captions):
        pen.text((left + cell * column + side / 2, _CAPTION / 2), caption, "black", font, "mm")
    for row, name in enumerate(names):
        pen.text((0, _CAPTION + cell * row + side / 2), name, "black", font, "lm")
    for row, frames in enumerate(rows):
        for column, frame in enumerate(frames):
            image = Image.fromarray(to_rgb(frame))
            sheet.paste(
                image.resize((side, side), Image.Resampling.NEAREST), (left + cell * column, _CAPTION + cell * row)
            )
    return sheet


def columns_of_time(seen: list[list[np.ndarray]], repeat: int, columns: int = 8) -> Image.Image:
    """`seen` has the real, the reconstructed and the dreamt frame of each decision."""
    picks = np.unique(np.linspace(0, len(seen) - 1, columns).round().astype(int))
    rows = [[seen[pick][kind] for pick in picks] for kind in range(3)]
    return _sheet(rows, [f"step {pick * repeat}" for pick in picks], 128, ("real", "reconstruction", "dream"))
