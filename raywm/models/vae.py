"""V: a convolutional VAE for square frames of any size.

At 64 pixels and width 32 it is that of Ha and Schmidhuber 2018, "World Models", appendix A.1.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from raywm.models.precision import in_fp32
from raywm.models.world_model_sizes import decoder_kernel, encoder_maps, side_before_upsampling


class _Upsample(nn.Module):
    """A transposed convolution with kernel 6 and stride 2, computed as four ordinary ones, which is faster."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.phases = nn.Conv2d(inputs, 4 * outputs, 3, padding=2, bias=False)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor) -> Tensor:
        # These are the same sums as `self.phases(x)`, whose backward pass oneDNN runs at half the speed.
        kernels = self.phases.weight.transpose(0, 1).flip(2, 3)
        x = functional.conv_transpose2d(x, kernels, self.bias.repeat_interleave(4))
        return functional.pixel_shuffle(x, 2)


class VAE(nn.Module):
    def __init__(self, size: int, channels: int, latent: int, width: int) -> None:
        super().__init__()
        widths, sides = zip(*encoder_maps(size, channels, width), strict=True)
        self.encoder = nn.Sequential()
        for inputs, outputs in pairwise(widths):
            self.encoder.extend([nn.Conv2d(inputs, outputs, 4, 2), nn.ReLU(inplace=True)])
        self.posterior = nn.Linear(widths[-1] * sides[-1] ** 2, 2 * latent)

        # The decoder is built from the frame inward, so that it ends on exactly the frame's size.
        self.decoder = nn.Sequential()
        side = size
        for outputs, inputs in pairwise(widths[:-1]):
            if decoder_kernel(side) == 6:
                self.decoder.insert(0, _Upsample(inputs, outputs))
            else:
                self.decoder.insert(0, nn.ConvTranspose2d(inputs, outputs, 5, 2))
            self.decoder.insert(0, nn.ReLU())
            side = side_before_upsampling(side)
        self.expand = nn.Linear(latent, 4 * widths[-1])
        # A transposed convolution of a 1×1 map is a dense layer with one bias a channel.
        self.spread = nn.Linear(4 * widths[-1], side * side * widths[-2], bias=False)
        self.spread_bias = nn.Parameter(torch.zeros(widths[-2]))
        self._side = side
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def encode(self, frames: Tensor) -> tuple[Tensor, Tensor]:  # uint8 [B, H, W, C] -> mean, log-variance [B, Z]
        images = frames.permute(0, 3, 1, 2).float().div_(255)
        features = self.encoder(images).permute(0, 2, 3, 1).flatten(1)
        with in_fp32(features):
            mean, log_variance = self.posterior(features.float()).chunk(2, 1)
        return mean, log_variance.clamp(-20, 10)

    def decode(self, z: Tensor) -> Tensor:  # [B, Z] -> [B, H, W, C] in [0, 1]
        maps = self.spread(self.expand(z)).view(len(z), self._side, self._side, -1) + self.spread_bias
        logits = self.decoder(maps.permute(0, 3, 1, 2))
        return logits.permute(0, 2, 3, 1).float().sigmoid()

    @torch.no_grad()
    def start_from_colour(self, colour: Tensor) -> None:  # [C] in [0, 1]
        """Make the untrained decoder draw this colour.

        From mid-grey, the rush towards a plain ground saturates the sigmoid, and small sprites are never learned.
        """
        bias = self.decoder[-1].get_parameter("bias") if self.decoder else self.spread_bias
        bias.copy_(colour.logit(eps=1e-2))

    @torch.no_grad()
    def standardise_input(self, pixels: Tensor) -> None:  # [N, C] in [0, 1]
        """Start the first layer as if these pixels were standardised, so that a plain ground gives it no signal."""
        first = self.encoder[0]
        weight = first.get_parameter("weight")
        weight.div_(pixels.std().clamp(min=0.05))
        first.get_parameter("bias").copy_(-weight.sum((2, 3)) @ pixels.mean(0))


def sample_z(mean: Tensor, log_variance: Tensor, noise: Tensor) -> Tensor:
    """z = μ + σ·ε (Kingma and Welling 2014, equation 10)."""
    return mean + (0.5 * log_variance).exp() * noise


def vae_loss(
    frames: Tensor, decoded: Tensor, mean: Tensor, log_variance: Tensor, floor: float, weights: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The summed squared error, and the KL from N(0, I) with a floor under its total. Both are [B].

    `weights` [B, H, W, 1] scale each pixel's error. The KL is that of Kingma and Welling 2014, appendix B.
    """
    errors = functional.mse_loss(decoded, frames / 255, reduction="none")
    error = (errors if weights is None else errors * weights).sum((1, 2, 3))
    divergence = 0.5 * (mean.square() + log_variance.exp() - 1 - log_variance).sum(1)
    return error, divergence.clamp(min=floor * mean.shape[1])
