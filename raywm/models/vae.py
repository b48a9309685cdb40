"""V: a convolutional VAE for square frames of any size. At 64 pixels and width 32 it is the paper's."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional


class _Upsample(nn.Module):
    """A transposed convolution with kernel 6 and stride 2, computed as four ordinary ones, which is faster."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.phases = nn.Conv2d(inputs, 4 * outputs, 3, padding=2, bias=False)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor) -> Tensor:
        # The same sums as `self.phases(x)`, whose backward pass oneDNN runs at half the speed.
        kernels = self.phases.weight.transpose(0, 1).flip(2, 3)
        x = functional.conv_transpose2d(x, kernels, self.bias.repeat_interleave(4))
        return functional.pixel_shuffle(x, 2)


class VAE(nn.Module):
    def __init__(self, size: int, channels: int, latent: int, width: int) -> None:
        super().__init__()
        widths, side = [channels], size
        while side >= 6:
            widths.append(width * min(8, 2 ** (len(widths) - 1)))
            side = (side - 4) // 2 + 1
        self.encoder = nn.Sequential()
        for inputs, outputs in pairwise(widths):
            self.encoder.extend([nn.Conv2d(inputs, outputs, 4, 2), nn.ReLU(inplace=True)])
        self.posterior = nn.Linear(widths[-1] * side**2, 2 * latent)

        self.decoder, side = nn.Sequential(), size
        for outputs, inputs in pairwise(widths[:-1]):  # built from the frame inward
            self.decoder.insert(
                0, nn.ConvTranspose2d(inputs, outputs, 5, 2) if side % 2 else _Upsample(inputs, outputs)
            )
            self.decoder.insert(0, nn.ReLU())
            side = (side - (5 if side % 2 else 6)) // 2 + 1
        self.expand = nn.Linear(latent, 4 * widths[-1])
        # A transposed convolution of a 1×1 map is a dense layer with one bias a channel.
        self.spread = nn.Linear(4 * widths[-1], side * side * widths[-2], bias=False)
        self.spread_bias = nn.Parameter(torch.zeros(widths[-2]))
        self._side = side
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def encode(self, frames: Tensor) -> tuple[Tensor, Tensor]:  # uint8 [B, H, W, C] -> mean, log-variance [B, Z]
        x = self.encoder(frames.permute(0, 3, 1, 2).float().div_(255)).permute(0, 2, 3, 1).flatten(1)
        with torch.autocast("cuda" if x.is_cuda else "cpu", enabled=False):
            mean, log_variance = self.posterior(x.float()).chunk(2, 1)
        return mean, log_variance.clamp(-20, 10)

    def decode(self, z: Tensor) -> Tensor:  # [B, Z] -> [B, H, W, C] in [0, 1]
        x = self.spread(self.expand(z)).view(len(z), self._side, self._side, -1) + self.spread_bias
        return self.decoder(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).float().sigmoid()


def vae_loss(
    frames: Tensor, decoded: Tensor, mean: Tensor, log_variance: Tensor, floor: float
) -> tuple[Tensor, Tensor]:
    """Summed squared error, and the KL with a floor under its total. Both [B]."""
    error = functional.mse_loss(decoded, frames / 255, reduction="none").sum((1, 2, 3))
    divergence = 0.5 * (mean.square() + log_variance.exp() - 1 - log_variance).sum(1)
    return error, divergence.clamp(min=floor * mean.shape[1])
