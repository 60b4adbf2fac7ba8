"""An ONNX file has no gradients, so its graph is rebuilt in PyTorch, with the file's own weights and scales.

Rounding to INT8 passes gradients straight through, so quantisation cannot hide them from an attack.
"""

from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import Tensor
from torch.nn import functional

from robustc.networks.onnx_operators import JOINING, OPERATORS

OPSET = 18  # the one that OPERATORS follow


class Grid(NamedTuple):
    """The values that a quantised activation can take."""

    step: float
    low: float
    high: float

    def snap(self, x: Tensor, rounding: bool) -> Tensor:
        y = functional.hardtanh(x, self.low, self.high)
        if rounding:
            y.detach().div_(self.step).round_().mul_(self.step)  # unseen by autograd
        return y


class Quantised(NamedTuple):
    """A weight or bias stored as integers."""

    name: str  # of the initialiser
    levels: Tensor
    scale: Tensor  # shaped to multiply `levels`


class TorchGraph:
    """Raises NotImplementedError for a graph that it cannot follow."""

    def __init__(self, model: onnx.ModelProto, device: torch.device, fixed: Callable[..., Any] | None = None) -> None:
        """`fixed` makes a quicker convolution for a CPU, from its weight, bias, stride, padding and depthwiseness."""
        device = torch.device("cpu") if device.type == "mps" else device  # there its gradients would go unchecked
        arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        self._input = next(each.name for each in model.graph.input if each.name not in arrays)
        self._outputs = [each.name for each in model.graph.output]
        nodes = _needed(model.graph.node, self._outputs)
        arrays |= {node.output[0]: _constant(node) for node in nodes if node.op_type == "Constant"}
        self.constants = {name: _tensor(array, device) for name, array in arrays.items()}
        self.grids: dict[str, Grid] = {}  # by the name of the dequantised activation
        self.quantised: dict[str, Quantised] = {}  # by the name of the dequantised weight
        self._nodes: list[tuple[Callable[..., Any], list[str], list[str], dict[str, Any]]] = []
        self._fixed: dict[int, Any] = {}  # quicker stand-ins for nodes, while the weights are the file's
        for node in (node for node in nodes if node.op_type != "Constant"):
            attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
            inputs, outputs = list(node.input), list(node.output)
            if node.op_type == "DequantizeLinear" and inputs[0] in arrays:
                self._add_weight(inputs, outputs[0], attributes.get("axis", 1), arrays, device)
            elif node.op_type == "DequantizeLinear":
                if arrays[inputs[1]].size == 1:  # else it is a float weight, rounded by channel: too fine to matter
                    self.grids[outputs[0]] = _grid(*(arrays[name] for name in inputs[1:]))
                self._nodes.append((OPERATORS["Identity"], inputs[:1], outputs, {}))
            elif node.op_type == "QuantizeLinear":  # its DequantizeLinear does the work of both
                self._nodes.append((OPERATORS["Identity"], inputs[:1], outputs, {}))
            elif node.op_type in OPERATORS:
                if node.op_type == "Conv" and fixed and device.type == "cpu":
                    self._fix_convolution(inputs, attributes, fixed)
                if node.op_type == "Split" and len(inputs) == 1:
                    attributes["num_outputs"] = len(outputs)
                operator = OPERATORS[node.op_type]
                self._nodes.append(
                    (_on_one_device(operator) if node.op_type in JOINING else operator, inputs, outputs, attributes)
                )
            else:
                raise NotImplementedError(f"the operator {node.op_type}")
        self._last_reader = {name: number for number, node in enumerate(self._nodes) for name in node[1]}

    def _fix_convolution(self, inputs: list[str], attributes: dict[str, Any], fixed: Callable[..., Any]) -> None:
        weight, *bias = (self.constants.get(name) for name in inputs[1:] if name)
        strides, pads = attributes.get("strides", [1]), attributes.get("pads", [0])
        if weight is None or weight.dim() != 4 or any(each is None for each in bias):
            return
        groups = attributes.get("group", 1)
        depthwise = groups == len(weight) > 1 and weight.shape[1] == 1 and pads[0] < weight.shape[2]
        ordinary = (groups == 1 or depthwise) and set(attributes.get("dilations", [1])) == {1}
        ordinary &= not attributes.get("auto_pad", b"").startswith(b"SAME")
        if ordinary and all(len(set(each)) == 1 for each in (weight.shape[2:], strides, pads)):
            self._fixed[len(self._nodes)] = fixed(weight, next(iter(bias), None), strides[0], pads[0], depthwise)

    def _add_weight(
        self, inputs: list[str], output: str, axis: int, arrays: dict[str, np.ndarray], device: torch.device
    ) -> None:
        levels, scale, *zero = (torch.tensor(arrays[name].astype(np.float32), device=device) for name in inputs)
        shape = [-1 if dim == axis % max(levels.dim(), 1) else 1 for dim in range(levels.dim())]
        levels = levels - zero[0].view(shape) if zero else levels
        self.quantised[output] = Quantised(inputs[0], levels, scale.view(shape))
        self.constants[output] = _laid_out(levels * scale.view(shape))

    def __call__(self, x: Tensor, *args: Any, **options: Any) -> Tensor:
        if x.device.type == "mps":
            return self(x.cpu(), *args, **options).to(x.device)
        return self.outputs(x, *args, **options)[0]

    def outputs(
        self,
        x: Tensor,
        weights: Mapping[str, Tensor] | None = None,
        rounded: Container[str] | None = None,
        watch: Callable[[str, Tensor], None] | None = None,
    ) -> list[Tensor]:
        """`weights` stand in for the file's. Given `rounded`, other activations are clipped but not rounded."""
        values = self.constants | dict(weights or {}) | {self._input: x}
        for number, (operator, inputs, outputs, attributes) in enumerate(self._nodes):
            if weights is None and number in self._fixed:
                result = self._fixed[number](values[inputs[0]])
            else:
                result = operator(*(values[name] if name else None for name in inputs), **attributes)
            for name, value in zip(outputs, result if isinstance(result, tuple) else (result,), strict=False):
                value = value.to(x.device) if value.is_floating_point() else value  # it may be made from a shape
                grid = self.grids.get(name)
                values[name] = grid.snap(value, rounded is None or name in rounded) if grid else value
                if watch and value.is_floating_point():
                    watch(name, value)
            for name in inputs:
                if self._last_reader[name] == number and name not in self._outputs:
                    values.pop(name, None)
        return [values[name] for name in self._outputs]


def tolerance(model: onnx.ModelProto) -> float:
    """How far the rebuilt graph may be from the file, as a share of the logits' spread."""
    kinds = {node.op_type for node in model.graph.node}
    if kinds & {"QuantizeLinear", "DynamicQuantizeLinear"}:
        return 0.25  # on noise, INT8's ties alone can move them by a tenth
    in_16_bits = any(each.data_type == onnx.TensorProto.FLOAT16 for each in model.graph.initializer)
    return 0.05 if in_16_bits or kinds & {"Round", "Floor", "Ceil"} else 0.002


def _on_one_device(operator: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def run(*inputs: Tensor, **attributes: Any) -> Tensor:
        if device := next((each.device for each in inputs if each.device.type != "cpu"), None):
            inputs = tuple(each.to(device) if each.dim() else each for each in inputs)
        return operator(*inputs, **attributes)

    return run


def _needed(nodes: Sequence[onnx.NodeProto], outputs: list[str]) -> list[onnx.NodeProto]:
    wanted, kept = set(outputs), []
    for node in reversed(nodes):
        if wanted.intersection(node.output):
            wanted.update(filter(None, node.input))
            kept.append(node)
    return kept[::-1]


def _constant(node: onnx.NodeProto) -> np.ndarray:
    value = onnx.helper.get_attribute_value(node.attribute[0])
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def _laid_out(tensor: Tensor) -> Tensor:
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.dim() == 4 else tensor


def _tensor(array: np.ndarray, device: torch.device) -> Tensor:
    """Shapes and indices stay on the CPU, where they are read."""
    if array.dtype.kind in "iu":
        return torch.tensor(array.astype(np.int64) if array.itemsize > 1 else array)
    return _laid_out(torch.tensor(array.astype(np.float32) if array.dtype.kind == "f" else array, device=device))


def _grid(scale: np.ndarray, zero: np.ndarray) -> Grid:
    step, limits, origin = float(scale.item()), np.iinfo(zero.dtype), int(zero.item())
    # A value within half a step of an end rounds to it and keeps its gradient, unless that end is a folded ReLU.
    slack = 0.499
    low = 0.0 if origin == limits.min else (limits.min - origin - slack) * step
    return Grid(step, low, (limits.max - origin + slack) * step)
