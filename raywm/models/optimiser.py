"""How the gradient learners use `torch.optim`."""

import torch
from torch import Tensor
from torch.optim import Adam, Optimizer


def adam(*parameters: Tensor, lr: float) -> Adam:
    """On a GPU the rate is a tensor, so that a CUDA graph follows it when it changes."""
    device = parameters[0].device
    if device.type == "cuda":
        return Adam(parameters, torch.tensor(lr, device=device), fused=True, capturable=True)
    return Adam(parameters, lr, fused=True)


def set_lr(optimiser: Optimizer, lr: float) -> None:
    for group in optimiser.param_groups:
        if isinstance(group["lr"], Tensor):
            group["lr"].fill_(lr)
        else:
            group["lr"] = lr


def minimise(optimiser: Optimizer, loss: Tensor, max_norm: float | None = None) -> None:
    """One step down the gradient, which reaches only this optimiser's parameters and is first cut to `max_norm`."""
    (group,) = optimiser.param_groups
    parameters = group["params"]
    for parameter, gradient in zip(parameters, torch.autograd.grad(loss, parameters), strict=True):
        parameter.grad = gradient.contiguous()
    if max_norm is not None:
        torch.nn.utils.clip_grad_norm_(parameters, max_norm)
    optimiser.step()
