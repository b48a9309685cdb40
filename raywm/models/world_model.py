"""V and M together, with the batched calls that rollouts make. None of them keeps state."""

from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor, nn

from raywm.errors import InputError
from raywm.models.mdn_rnn import MDNRNN, sample
from raywm.models.torch_state import load_module, module_state
from raywm.models.vae import VAE
from raywm.stored import Tree


@dataclass(frozen=True)
class Sizes:
    frame: int
    channels: int
    width: int
    latent: int
    actions: int
    hidden: int
    mixtures: int


class WorldModel(nn.Module):
    def __init__(self, sizes: Sizes, device: str = "cpu", precision: str = "fp32", seed: int = 0) -> None:
        super().__init__()
        self.sizes, self.device, self.precision = sizes, device, precision
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            self.v = VAE(sizes.frame, sizes.channels, sizes.latent, sizes.width)
            self.m = MDNRNN(sizes.latent, sizes.actions, sizes.hidden, sizes.mixtures)
        self.to(device)

    def mixed(self) -> Any:
        """Mixed precision, if it was chosen. Weights and losses stay fp32."""
        return torch.autocast(
            "cuda" if self.device.startswith("cuda") else "cpu", torch.bfloat16, self.precision == "bf16"
        )

    def tree(self) -> Tree:
        return {"kind": "world_model", "sizes": asdict(self.sizes), "weights": module_state(self)}

    def encode(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        with self.mixed():
            return self.v.encode(frames)

    def decode(self, z: Tensor) -> tuple[Tensor]:  # -> uint8 [B, H, W, C]
        with self.mixed():
            return (self.v.decode(z).mul(255).round().byte(),)

    def look(self, frames: Tensor, noise: Tensor) -> tuple[Tensor]:
        mean, log_variance = self.encode(frames)
        return (mean + (0.5 * log_variance).exp() * noise,)

    def perceive(
        self, frames: Tensor, noise: Tensor, z: Tensor, action: Tensor, h: Tensor, c: Tensor
    ) -> tuple[Tensor, ...]:
        """The new frames' z, and the state after the previous z and action."""
        return *self.look(frames, noise), *self.m.advance(z, action, h, c)

    def dream(
        self, z: Tensor, action: Tensor, h: Tensor, c: Tensor, temperature: Tensor, uniform: Tensor, normal: Tensor
    ) -> tuple[Tensor, ...]:
        """One imagined step: z, h, c, the reward, and the probability that the episode has ended.

        `temperature` is [B, 1]; `uniform` and `normal` are draws [B, Z].
        """
        with self.mixed():
            h, c = self.m.advance(z, action, h, c)
            prediction = self.m.predict(z, h)
        ended = (prediction.done - self.m.done_shift).sigmoid()
        return sample(prediction, temperature, uniform, normal), h, c, prediction.reward * self.m.reward_scale, ended


def load(tree: Tree, device: str, precision: str) -> WorldModel:
    model = WorldModel(Sizes(**tree["sizes"]), device, precision)
    try:
        load_module(model, tree["weights"])
    except RuntimeError as error:
        raise InputError(f"the world model's weights do not fit its sizes: {error}") from None
    return model.requires_grad_(False)
