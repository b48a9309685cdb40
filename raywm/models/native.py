"""One MLP's passes in native.c, which is built at first use on the processors that it suits."""

import contextlib
import ctypes
import functools
import hashlib
import os
import shlex
import subprocess
import tempfile
import warnings
from collections.abc import Sequence
from ctypes import c_long, c_void_p
from pathlib import Path
from typing import get_args

import torch
from torch import Tensor

from raywm import stored
from raywm.models.kernels import Activation
from raywm.models.precision import processor_flags

SOURCE = Path(__file__).with_suffix(".c")
# No contraction, so that every compiler gives the same bits.
FLAGS = ("-O3", "-shared", "-fPIC", "-fopenmp", "-ffp-contract=off", "-mavx512bf16", "-mavx512bw", "-mavx512vl")
_SIGNATURES = {  # the arguments after the network
    "weights_bytes": (),
    "tape_bytes": (c_long,),
    "pack_weights": (c_long,),
    "forward": (c_long, c_long, *[c_void_p] * 3, c_long),
    "backward": (c_long, c_long, *[c_void_p] * 6),
}
Saved = tuple[Tensor, Tensor]  # the input, and the tape


class _Network(ctypes.Structure):
    _fields_ = (
        *((name, c_long) for name in ("layers", "activation", "half")),
        ("widths", ctypes.POINTER(c_long)),
        *((name, c_void_p) for name in ("parameters", "forward", "reverse")),
    )


@functools.cache
def library() -> ctypes.CDLL | None:
    """None where torch does the work instead. With AMX, its products have the faster instructions."""
    flags = processor_flags()
    if os.environ.get("RAYWM_NATIVE") == "0" or "avx512_bf16" not in flags or "amx_bf16" in flags:
        return None
    try:
        loaded = _load()
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        warnings.warn(
            f"raywm could not build its kernels, and trains with torch's, which are slower and round differently. "
            f"Install gcc 10 or later, or set RAYWM_NATIVE=0 to silence this. {getattr(error, 'stderr', '') or error}",
            stacklevel=1,
        )
        return None
    for name, arguments in _SIGNATURES.items():
        function = getattr(loaded, name)
        function.argtypes = ctypes.POINTER(_Network), *arguments
        function.restype = c_long if name.endswith("bytes") else None
    return loaded


def route(device: str) -> str:
    """Whose kernels a learner on this device gets."""
    return "raywm" if device == "cpu" and library() else "torch"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _load() -> ctypes.CDLL:
    command = [*shlex.split(os.environ.get("CC") or "cc"), *FLAGS]
    name = f"native-{_digest(SOURCE.read_bytes() + str(command).encode())}"
    with contextlib.suppress(OSError, RuntimeError):
        for path in stored.cache_folder().glob(f"{name}-*.so"):
            if path.stem.endswith(_digest(path.read_bytes())):  # a cut-off library would crash the loader
                return ctypes.CDLL(str(path))
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, "native.so")
        subprocess.run([*command, str(SOURCE), "-o", str(built)], check=True, capture_output=True, text=True)
        with contextlib.suppress(OSError, RuntimeError):  # without a usable cache, each process builds its own
            path = stored.cache_folder() / f"{name}-{_digest(built.read_bytes())}.so"
            path.parent.mkdir(parents=True, exist_ok=True)
            stored.write_atomic(path, built.read_bytes())
            return ctypes.CDLL(str(path))
        return ctypes.CDLL(str(built))


def _bytes(count: int) -> Tensor:
    return torch.empty(count, dtype=torch.uint8)  # torch aligns to 64 bytes, as the kernels need


def _checked(x: Tensor, *shape: int) -> Tensor:
    if x.shape != shape or x.dtype != torch.float32 or not x.is_cpu:
        raise ValueError(f"Expected float32 {list(shape)} on the CPU, not {x.dtype} {list(x.shape)} on {x.device}.")
    return x.contiguous()


class Native:
    """What `layers.Layers` does for one network. Weights are packed when a pass first needs them after a change."""

    def __init__(
        self,
        kernels: ctypes.CDLL,
        widths: Sequence[int],
        activation: Activation,
        parameters: Tensor,
        gradient: Tensor,
        half: bool,
    ) -> None:
        self._kernels, self._widths, self._parameters, self._gradient = kernels, widths, parameters, gradient
        kind, sizes = get_args(Activation).index(activation), (c_long * len(widths))(*widths)
        self._network = network = _Network(len(widths) - 1, kind, half, sizes, parameters.data_ptr())
        self._packed = [_bytes(kernels.weights_bytes(network)) for _ in range(2)]
        network.forward, network.reverse = (each.data_ptr() for each in self._packed)
        self._chunk = kernels.tape_bytes(network, 1)
        self.changed()

    def changed(self) -> None:
        self._stale = [True, True]

    def _pack(self, reverse: bool) -> None:
        if self._stale[reverse]:
            self._kernels.pack_weights(self._network, reverse)
            self._stale[reverse] = False

    def forward(self, x: Tensor, keep: bool) -> tuple[Tensor, Saved]:
        rows, threads = x.shape[0], torch.get_num_threads()
        x, y = _checked(x, rows, self._widths[0]), x.new_empty(rows, self._widths[-1])
        tape = _bytes(self._kernels.tape_bytes(self._network, rows) if keep else threads * self._chunk)
        self._pack(False)
        self._kernels.forward(self._network, threads, rows, x.data_ptr(), y.data_ptr(), tape.data_ptr(), keep)
        return y, (x, tape)

    def backward(self, saved: Saved, gradient: Tensor) -> None:
        self._backward(saved, gradient, None, self._gradient.data_ptr())

    def input_gradient(self, saved: Saved, gradient: Tensor, start: int) -> Tensor:
        inputs = torch.empty_like(saved[0])
        self._backward(saved, gradient, inputs.data_ptr(), None)
        return inputs[:, start:]

    def _backward(self, saved: Saved, gradient: Tensor, of_inputs: int | None, of_parameters: int | None) -> None:
        (x, tape), rows, threads = saved, saved[0].shape[0], torch.get_num_threads()
        gradient, scratch = _checked(gradient, rows, self._widths[-1]), _bytes(threads * self._chunk + tape.shape[0])
        self._pack(True)
        addresses = x.data_ptr(), tape.data_ptr(), gradient.data_ptr(), of_inputs, of_parameters, scratch.data_ptr()
        self._kernels.backward(self._network, threads, rows, *addresses)
