"""The C kernels, which are built at first use on the processors that they suit, and one MLP's passes in them."""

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
from raywm.models.layout import Activation
from raywm.models.precision import processor_flags

FOLDER = Path(__file__).parent
# No contraction, so that every compiler gives the same bits.
FLAGS = ("-O3", "-shared", "-fPIC", "-fopenmp", "-ffp-contract=off")
AVX512 = ("-mavx512bf16", "-mavx512bw", "-mavx512vl")
AVX2 = ("-mavx2", "-mfma")
_SIGNATURES = {  # The arguments that follow the network.
    "weights_bytes": (),
    "tape_bytes": (c_long,),
    "pack_weights": (c_long,),
    "forward": (c_long, c_long, *[c_void_p] * 3, c_long),
    "backward": (c_long, c_long, *[c_void_p] * 6),
    "normalised_bytes": (c_long,),
    "normalised_forward": (*[c_long] * 5, *[c_void_p] * 4),
    "normalised_backward": (*[c_long] * 5, *[c_void_p] * 4),
    "unit_weights": (c_long,),
}
Tape = tuple[Tensor, Tensor]  # The input, and the bytes that the forward pass kept.


class Network(ctypes.Structure):
    _fields_ = (
        *((name, c_long) for name in ("layers", "activation", "half")),
        ("widths", ctypes.POINTER(c_long)),
        *((name, c_void_p) for name in ("parameters", "forward", "reverse")),
    )


@functools.cache
def instructions() -> tuple[str, ...]:
    """The compiler's flags for this processor, or none if torch has faster instructions than the kernels would use."""
    flags = processor_flags()
    if "avx512f" in flags:
        return AVX512 if "avx512_bf16" in flags and "amx_bf16" not in flags else ()
    return AVX2 if {"avx2", "fma"} <= flags else ()


def library_for(parameters: Tensor, bf16: bool) -> ctypes.CDLL | None:
    """The library, if it can run this network."""
    return library() if parameters.is_cpu and (instructions() == AVX512 or not bf16) else None


@functools.cache
def library() -> ctypes.CDLL | None:
    """None where torch does the work instead."""
    if os.environ.get("RAYWM_NATIVE") == "0" or not instructions():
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
        function.argtypes = ctypes.POINTER(Network), *arguments
        function.restype = c_long if name.endswith("bytes") else None
    return loaded


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _load() -> ctypes.CDLL:
    command = [*shlex.split(os.environ.get("CC") or "cc"), *FLAGS, *instructions()]
    code = b"".join(path.read_bytes() for path in sorted(FOLDER.glob("*.[ch]")))
    name = f"native-{_digest(code + str(command).encode())}"
    with contextlib.suppress(OSError, RuntimeError):
        for path in stored.cache_folder().glob(f"{name}-*.so"):
            if path.stem.endswith(_digest(path.read_bytes())):  # A cut-off library would crash the loader.
                return ctypes.CDLL(str(path))
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, "native.so")
        sources = map(str, sorted(FOLDER.glob("*.c")))
        subprocess.run([*command, *sources, "-o", str(built)], check=True, capture_output=True, text=True)
        with contextlib.suppress(OSError, RuntimeError):  # Without a usable cache, each process builds its own.
            path = stored.cache_folder() / f"{name}-{_digest(built.read_bytes())}.so"
            path.parent.mkdir(parents=True, exist_ok=True)
            stored.write_atomic(path, built.read_bytes())
            return ctypes.CDLL(str(path))
        return ctypes.CDLL(str(built))


def new_bytes(count: int) -> Tensor:
    return torch.empty(count, dtype=torch.uint8)  # Torch aligns to 64 bytes, as the kernels need.


def checked(x: Tensor, *shape: int) -> Tensor:
    if x.shape != shape or x.dtype != torch.float32 or not x.is_cpu:
        raise ValueError(f"Expected float32 {list(shape)} on the CPU, not {x.dtype} {list(x.shape)} on {x.device}.")
    return x.contiguous()


class Native:
    """The passes of one network. Its weights are packed when a pass first needs them after a change."""

    def __init__(
        self, library: ctypes.CDLL, widths: Sequence[int], activation: Activation, parameters: Tensor, bf16: bool
    ) -> None:
        self._library = library
        self._widths = widths
        self._parameters = parameters
        sizes = (c_long * len(widths))(*widths)
        network = Network(len(widths) - 1, get_args(Activation).index(activation), bf16, sizes, parameters.data_ptr())
        # The forward and the reverse pass each read the weights in an order of their own.
        self._packed = [new_bytes(library.weights_bytes(network)) for _ in range(2)]
        self._packed_versions = [-1, -1]
        network.forward = self._packed[0].data_ptr()
        network.reverse = self._packed[1].data_ptr()
        self.network = network
        self._thread_bytes = library.tape_bytes(network, 1)

    def pack(self, reverse: bool) -> None:
        version = self._parameters._version
        if self._packed_versions[reverse] != version:
            self._library.pack_weights(self.network, reverse)
            self._packed_versions[reverse] = version

    def forward(self, x: Tensor, keep: bool) -> tuple[Tensor, Tape]:
        """The outputs and, with `keep`, a tape of what `backward` needs."""
        rows = x.shape[0]
        threads = torch.get_num_threads()
        x = checked(x, rows, self._widths[0])
        y = x.new_empty(rows, self._widths[-1])
        kept = new_bytes(self._library.tape_bytes(self.network, rows) if keep else threads * self._thread_bytes)
        self.pack(reverse=False)
        self._library.forward(self.network, threads, rows, x.data_ptr(), y.data_ptr(), kept.data_ptr(), keep)
        return y, (x, kept)

    def backward(
        self, tape: Tape, output_gradient: Tensor, parameter_gradient: Tensor | None, to_input: bool
    ) -> Tensor | None:
        """Fills `parameter_gradient` if it is given. With `to_input`, gives the gradient of the input."""
        x, kept = tape
        rows = x.shape[0]
        threads = torch.get_num_threads()
        output_gradient = checked(output_gradient, rows, self._widths[-1])
        input_gradient = torch.empty_like(x) if to_input else None
        scratch = new_bytes(threads * self._thread_bytes + kept.shape[0])
        self.pack(reverse=True)
        tensors = (x, kept, output_gradient, input_gradient, parameter_gradient, scratch)
        addresses = [None if tensor is None else tensor.data_ptr() for tensor in tensors]
        self._library.backward(self.network, threads, rows, *addresses)
        return input_gradient
