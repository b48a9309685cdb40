"""A small builder of ONNX graphs. Values are named by strings; anything else becomes a constant."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import compose, helper, numpy_helper

from raywm.policies.kinds.base import OPSET

IR_VERSION = 8


class Graph:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self._names = (f"v{index}" for index in itertools.count())

    def input(self, name: str, dtype: Any, shape: Sequence[int]) -> str:
        self._inputs.append(_batched(name, dtype, shape))
        return name

    def output(self, name: str, value: str, dtype: Any, shape: Sequence[int]) -> None:
        shaped = self.cast(self.op("Reshape", value, [-1, *shape]), dtype)
        self._nodes.append(helper.make_node("Identity", [shaped], [name]))
        self._outputs.append(_batched(name, dtype, shape))

    def op(self, kind: str, *arguments: Any, **attributes: Any) -> str:
        inputs = [each if isinstance(each, str) else self._constant(each) for each in arguments]
        name = next(self._names)
        self._nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def _constant(self, value: Any) -> str:
        """Python floats are float32, and Python integers int64."""
        array = np.asarray(value, np.float32 if type(value) is float else None)
        name = next(self._names)
        self._constants.append(numpy_helper.from_array(array, name))
        return name

    def embed(self, model: bytes, inputs: Sequence[str]) -> list[str]:
        """Run a whole model, whose inputs are named input0, input1 and so on, and give its outputs."""
        prefix = f"{next(self._names)}/"
        inner = compose.add_prefix(onnx.load_from_string(model), prefix).graph
        for index, value in enumerate(inputs):
            self._nodes.append(helper.make_node("Identity", [value], [f"{prefix}input{index}"]))
        self._nodes += inner.node
        self._constants += inner.initializer
        return [output.name for output in inner.output]

    def cast(self, value: str, dtype: Any) -> str:
        return self.op("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def clip(self, value: str, low: Any, high: Any) -> str:
        return self.op("Min", self.op("Max", value, low), high)

    def join(self, values: Sequence[str]) -> str:
        return self.op("Concat", *values, axis=1)

    def split(self, value: str, widths: Sequence[int]) -> list[str]:
        edges = itertools.pairwise(itertools.accumulate(widths, initial=0))
        return [self.op("Slice", value, [start], [end], [1]) for start, end in edges]

    def affine(self, value: str, weights: np.ndarray, bias: np.ndarray | None) -> str:
        product = self.op("MatMul", value, weights)
        return product if bias is None else self.op("Add", product, bias)

    def lstm(self, gates: str, cell: str, units: int) -> tuple[str, str]:
        """The next h and c, from gates in the order input, forget, candidate, output."""
        input_gate, forget_gate, candidate, output_gate = self.split(gates, [units] * 4)
        kept = self.op("Mul", self.op("Sigmoid", forget_gate), cell)
        added = self.op("Mul", self.op("Sigmoid", input_gate), self.op("Tanh", candidate))
        cell = self.op("Add", kept, added)
        return self.op("Mul", self.op("Sigmoid", output_gate), self.op("Tanh", cell)), cell

    def model(self, version: str, metadata: dict[str, str]) -> onnx.ModelProto:
        used = {name for node in self._nodes for name in node.input}
        constants = [each for each in self._constants if each.name in used]
        graph = helper.make_graph(self._nodes, "policy", self._inputs, self._outputs, constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
        model.producer_name = "raywm"
        model.producer_version = version
        helper.set_model_props(model, metadata)
        onnx.checker.check_model(model, full_check=True)
        return model


def _batched(name: str, dtype: Any, shape: Sequence[int]) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, ["batch", *map(int, shape)])


def signature(model: onnx.ModelProto) -> list[str]:
    """A line for each input and output."""
    lines = []
    for side, values in (("input", model.graph.input), ("output", model.graph.output)):
        for value in values:
            tensor = value.type.tensor_type
            shape = ", ".join(each.dim_param or str(each.dim_value) for each in tensor.shape.dim)
            lines.append(f"{side:<7}{value.name}: {helper.tensor_dtype_to_np_dtype(tensor.elem_type)} [{shape}]")
    return lines
