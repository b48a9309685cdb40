"""Choosing between fp32 and bf16. Importing this loads no torch."""

from typing import Literal

Precision = Literal["auto", "fp32", "bf16"]


def processor_flags() -> set[str]:
    try:
        with open("/proc/cpuinfo") as file:
            return set(file.read(16_384).split())
    except OSError:
        return set()


def resolve_precision(precision: str, device: str = "cpu") -> str:
    """`auto` is bf16 only where the hardware multiplies it natively; elsewhere it is slower than fp32."""
    if precision != "auto":
        return precision
    import torch

    if device.startswith("cuda"):
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    return "bf16" if device == "cpu" and "avx512_bf16" in processor_flags() else "fp32"
