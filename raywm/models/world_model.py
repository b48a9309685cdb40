"""V and M together, with the batched calls that rollouts make. None of them keeps state."""

from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn

from raywm.errors import InputError
from raywm.models.mdn_rnn import MDNRNN, sample
from raywm.models.precision import resolve_precision
from raywm.models.torch_state import load_module, module_state
from raywm.models.vae import VAE, sample_z
from raywm.models.world_model_sizes import Sizes
from raywm.stored import Tree


class WorldModel(nn.Module):
    def __init__(self, sizes: Sizes, device: str = "cpu", precision: str = "fp32", seed: int = 0) -> None:
        super().__init__()
        self.sizes = sizes
        self.device = device
        self.precision = precision
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            self.v = VAE(sizes.frame, sizes.channels, sizes.latent, sizes.width)
            self.m = MDNRNN(sizes.latent, sizes.actions, sizes.hidden, sizes.mixtures)
        self.to(device)

    def mixed(self) -> Any:
        """Mixed precision, if it was chosen. Weights and losses stay fp32."""
        device_type = "cuda" if self.device.startswith("cuda") else "cpu"
        return torch.autocast(device_type, torch.bfloat16, enabled=self.precision == "bf16")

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
        return (sample_z(mean, log_variance, noise),)

    def perceive(
        self, frames: Tensor, noise: Tensor, z: Tensor, action: Tensor, h: Tensor, c: Tensor
    ) -> tuple[Tensor, ...]:
        """The new frames' z, and the state after the previous z and action."""
        return *self.look(frames, noise), *self.m.advance(z, action, h, c)

    def expect(self, z: Tensor, action: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, ...]:
        """The mean of the next z, and the state after this z and action."""
        h, c = self.m.advance(z, action, h, c)
        return self.m.predict(z, h).expected(), h, c

    def dream(
        self,
        z: Tensor,
        action: Tensor,
        h: Tensor,
        c: Tensor,
        temperature: Tensor,
        uniform: Tensor,
        normal: Tensor,
        mask: Tensor | None = None,
    ) -> tuple[Tensor, ...]:
        """One imagined step: z, h, c, the reward, and the probability that the episode has ended.

        `temperature` is [B, 1]; `uniform` and `normal` are draws [B, Z]; `mask` [B, Z + H] is the dropout.
        """
        with self.mixed():
            h, c = self.m.advance(z, action, h, c, mask)
            prediction = self.m.predict(z, h)
        next_z = sample(prediction, temperature, uniform, normal)
        reward = prediction.reward * self.m.reward_scale
        ended = (prediction.done - self.m.done_shift).sigmoid()
        return next_z, h, c, reward, ended


def load(tree: Tree, device: str, precision: str) -> WorldModel:
    model = WorldModel(Sizes(**tree["sizes"]), device, resolve_precision(precision, device))
    try:
        load_module(model, tree["weights"])
    except RuntimeError as error:
        raise InputError(f"the world model's weights do not fit its sizes: {error}") from None
    return model.requires_grad_(False)
