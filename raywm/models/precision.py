"""Choosing between fp32 and bf16. Importing this loads no torch."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, Literal

Precision = Literal["auto", "fp32", "bf16"]


def processor_flags() -> set[str]:
    try:
        with open("/proc/cpuinfo") as file:
            return set(file.read(16_384).split())
    except OSError:
        return set()


@functools.cache
def has_bf16(device: str) -> bool:
    """Whether the hardware multiplies bf16 natively. Elsewhere it is slower than fp32."""
    if device.startswith("cuda"):
        import torch

        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device == "cpu" and "avx512_bf16" in processor_flags()


def resolve_precision(precision: str, device: str = "cpu") -> str:
    """Call this on the machine that runs the model."""
    if precision != "auto":
        return precision
    return "bf16" if has_bf16(device) else "fp32"


def usable_precision(precision: str, device: str = "cpu") -> str:
    """A run that recorded bf16 may resume on a machine without it, where it falls back to fp32."""
    return resolve_precision("auto" if precision == "bf16" else precision, device)


@contextlib.contextmanager
def without_tf32(device: str) -> Iterator[None]:
    """By default a GPU's convolutions and LSTMs keep only 10 bits of each fp32 factor. Within this they keep all."""
    with contextlib.ExitStack() as stack:
        if device.startswith("cuda"):
            import torch

            backends: Any = torch.backends
            for kernels in (backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul):
                stack.callback(setattr, kernels, "fp32_precision", kernels.fp32_precision)
                kernels.fp32_precision = "ieee"
        yield


def in_fp32(tensor: Any) -> Any:
    """A context that turns mixed precision off on this tensor's device."""
    import torch

    return torch.autocast("cuda" if tensor.is_cuda else "cpu", enabled=False)
