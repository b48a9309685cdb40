"""A stand-in for a GPU. It computes on the CPU, calls itself "cuda", and is as strict as a real one.

It refuses to mix its tensors with the host's or to show them to NumPy, and it counts what crosses over. Its graphs
keep a recording's addresses and Python numbers, as CUDA's do. It knows nothing of kernels, streams, autocast or speed.
"""

import contextlib
from collections import Counter
from types import SimpleNamespace
from unittest import mock

import torch
import torch._dynamo  # Optimisers import it late, and it would then look for the GPU that is pretended here.
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from raywm.models import graphs, precision

aten = torch.ops.aten
CUDA = torch.device("cuda", 0)
_INDEXING = (aten.index, aten.index_put, aten.index_put_)
_READS = (aten._local_scalar_dense, aten.item, aten.is_nonzero, aten.equal)
_NO_KERNEL = (aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty, aten._unsafe_view)


def _tensors(values):
    return [each for each in tree_leaves(values) if isinstance(each, Tensor)]


def _place(tensor):
    return getattr(tensor.untyped_storage(), "place", "host")


def _put(tensor, place):
    tensor.untyped_storage().place = place
    return tensor


def _is_cuda(device):
    return str(device).startswith("cuda")


class StandIn:
    """`counts` has uploads, downloads, their bytes, the host's waits for the device, and launches."""

    def __init__(self):
        self.counts = Counter()
        self.recording = None
        self.in_call = False  # Whether the torch function that is running was given the device, or a tensor on it.

    def transfer(self, direction, tensor, waits=True):
        self.counts.update({direction: 1, "bytes": tensor.nbytes})
        if self.recording:
            raise RuntimeError("A CUDA graph cannot record a copy between the host and the device.")
        if waits:
            self.wait()

    def wait(self):
        self.counts["waits"] += 1
        if self.recording:
            raise RuntimeError("A CUDA graph cannot record a wait for the device.")


class _Functions(TorchFunctionMode):
    """Sees the calls that Python makes: where a tensor is, where it is to go, and where a new one is to be made."""

    def __init__(self, gpu):
        super().__init__()
        self._gpu = gpu

    def __torch_function__(self, function, types, arguments=(), options=None):
        options = dict(options or {})
        name = function.__self__.__name__ if function.__name__ == "__get__" else function.__name__
        first = arguments[0] if arguments else None
        on_gpu = isinstance(first, Tensor) and _place(first) == "gpu"
        if on_gpu and name in ("device", "is_cuda", "is_cpu"):
            return {"device": CUDA, "is_cuda": True, "is_cpu": False}[name]
        if on_gpu and name in ("numpy", "__array__"):
            raise TypeError("Cannot convert a tensor on the stand-in GPU to NumPy.")
        if on_gpu and name == "tolist":
            self._gpu.transfer("downloads", first)
        if name == "pin_memory":
            return _put(first.clone(), "pinned")
        if name in ("to", "cpu", "cuda"):
            wanted = torch._C._nn._parse_to(*arguments[1:], **options) if name == "to" else (name, None, False)
            if wanted[0] is not None:
                return self._move(first, *wanted[:3])
        if _is_cuda(options.get("device")):
            options["device"] = "cpu"
            on_gpu = True
        elif options.get("device") is None:
            on_gpu = any(_place(each) == "gpu" for each in _tensors((arguments, options)))
        with mock.patch.object(self._gpu, "in_call", on_gpu) if on_gpu else contextlib.nullcontext():
            return function(*arguments, **options)

    def _move(self, tensor, device, dtype, non_blocking):
        if _is_cuda(device) == (_place(tensor) == "gpu"):
            return tensor.to(dtype=dtype)
        with _disable_current_modes():
            moved = tensor.to(dtype=dtype, copy=True)
        if not _is_cuda(device):
            self._gpu.transfer("downloads", tensor)
            return moved
        self._gpu.transfer("uploads", tensor, waits=not (non_blocking and _place(tensor) == "pinned"))
        return _put(moved, "gpu")


class _Operators(TorchDispatchMode):
    """Sees each operator that those calls come to, the backward pass's too."""

    def __init__(self, gpu):
        super().__init__()
        self._gpu = gpu

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        with torch._C.DisableTorchFunction():
            return self._run(operator, arguments, options or {})

    def _run(self, operator, arguments, options):
        gpu = self._gpu
        kind = operator.overloadpacket
        inputs = _tensors((arguments, options))
        on_host = [each for each in inputs if _place(each) != "gpu"]
        if kind is aten.lift_fresh and gpu.in_call:  # This is `torch.tensor`, or an index that is no tensor.
            gpu.transfer("uploads", arguments[0])
            return _put(arguments[0].clone(), "gpu")
        if len(on_host) == len(inputs) and (inputs or not gpu.in_call):
            return operator(*arguments, **options)
        if on_host and kind is aten.copy_:
            gpu.transfer("downloads" if on_host[0] is arguments[0] else "uploads", arguments[1])
            return operator(*arguments, **options)
        if any(each.ndim for each in on_host):
            raise RuntimeError(f"{operator} was given tensors on both the host and the stand-in GPU.")
        if kind in _READS:
            gpu.transfer("downloads", inputs[0])
        elif kind in _INDEXING:
            if any(index.dtype == torch.bool for index in _tensors(arguments[1])):
                gpu.wait()
        elif torch.Tag.dynamic_output_shape in operator.tags:
            gpu.wait()
        has_kernel = not (operator.is_view or kind in _NO_KERNEL or torch.Tag.inplace_view in operator.tags)
        gpu.counts["launches"] += has_kernel
        if gpu.recording and has_kernel:
            outputs = gpu.recording.add(operator, arguments, options)
        else:
            outputs = operator(*arguments, **options)
        for each in _tensors(outputs):
            _put(each, "gpu")
        return outputs


class _Graph:
    def __init__(self, gpu):
        self._gpu = gpu
        self._steps = []
        self._before = {}  # Each storage that the recording touches, with its bytes from before.

    def add(self, operator, arguments, options):
        for each in _tensors((arguments, options)):
            storage = each.untyped_storage()
            if id(storage) not in self._before:
                self._before[id(storage)] = storage, storage.clone()
        # A kernel is given the address of a tensor on the device, and the value of a number on the host.
        kept = tree_map_only(Tensor, lambda t: t.detach() if _place(t) == "gpu" else t.clone(), (arguments, options))
        outputs = operator(*arguments, **options)
        self._steps.append((operator, *kept, [each.detach() for each in _tensors(outputs)], torch.is_grad_enabled()))
        return outputs

    @contextlib.contextmanager
    def record(self, **options):
        """Recording runs nothing, so what it changed is put back."""
        with mock.patch.object(self._gpu, "recording", self):
            yield
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            for storage, before in self._before.values():
                storage.copy_(before)

    def replay(self):
        self._gpu.counts["launches"] += 1
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            for operator, arguments, options, outputs, grad_enabled in self._steps:
                with torch.set_grad_enabled(grad_enabled):
                    fresh = operator(*arguments, **options)
                for recorded, new in zip(outputs, _tensors(fresh), strict=True):
                    recorded.copy_(new)


class _Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)


@contextlib.contextmanager
def stand_in():
    """Within this, and on this thread, "cuda" is the stand-in."""
    gpu = StandIn()
    stream = SimpleNamespace(wait_stream=lambda other: None, is_capturing=lambda: gpu.recording is not None)
    cuda = {
        "is_available": lambda: True,
        "is_bf16_supported": lambda **options: True,
        "is_current_stream_capturing": stream.is_capturing,
        "current_device": lambda: 0,
        "default_generators": (torch.default_generator,),
        "current_stream": lambda: stream,
        "stream": lambda stream: contextlib.nullcontext(),
        "CUDAGraph": lambda: _Graph(gpu),
        "graph": _Graph.record,
    }
    group = torch._C._group_tensors_by_device_and_dtype

    def group_by_place(lists, *more):
        """Optimisers ask this, and not their tensors, which device they are on."""
        groups = group(lists, *more)
        return {(found[0][0][0].device, dtype): found for (_, dtype), found in groups.items()}

    with (
        mock.patch.multiple(torch.cuda, **cuda),
        mock.patch.object(torch.accelerator, "current_stream", lambda: stream),
        mock.patch.object(torch, "Generator", _Generator),
        mock.patch.object(torch._C, "_group_tensors_by_device_and_dtype", group_by_place),
        mock.patch.object(torch.backends.cudnn, "is_acceptable", lambda tensor: False),
        mock.patch.object(graphs, "_side_stream", lambda: stream),
        _Functions(gpu),
        _Operators(gpu),
    ):
        yield gpu
    precision.has_bf16.cache_clear()
