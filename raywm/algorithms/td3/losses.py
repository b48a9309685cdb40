"""The actor's side of TD3 (Fujimoto et al. 2018). The critic's side is in `models/twin_critic.py`."""

from torch import Tensor
from torch.nn import functional

STEEP = 2.0  # Beyond this, tanh has under a tenth of its slope at 0.


def smoothed(actions: Tensor, noise: Tensor, clip: float) -> Tensor:
    """Target policy smoothing: π′(s′) + clip(ε, −c, c), kept legal (equation 14)."""
    return (actions + noise.clamp(-clip, clip)).clamp(-1, 1)


def actor_loss(values: Tensor, outputs: Tensor, saturation_penalty: float) -> Tensor:
    """−Q(s, tanh(outputs)), whose gradient is the deterministic policy gradient (equation 1).

    The penalty is in units of the values. Those of a stack of actors, [P, B, ·], each have their own.
    """
    loss = -values.mean()
    if not saturation_penalty:
        return loss
    excess = functional.softshrink(outputs, STEEP).square().mean((-2, -1))
    unit = values.detach().abs().reshape(*excess.shape, -1).mean(-1)
    return loss + saturation_penalty * (unit * excess).mean()
