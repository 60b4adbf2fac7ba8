"""An OpenVINO model's own weights and scales as an ONNX graph."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import onnx

from robustc_export.description import INPUT
from robustc_export.targets.rebuilding import Rebuilt, Value

_SAME_NAME = ("Abs", "Add", "Erf", "Exp", "Mish", "Relu", "Sigmoid", "Sqrt", "Squeeze", "Tanh", "Tile", "Unsqueeze")
_ALIKE = {name: name for name in _SAME_NAME} | {
    "Broadcast": "Expand",
    "Divide": "Div",
    "HSwish": "HardSwish",
    "Maximum": "Max",
    "Minimum": "Min",
    "Multiply": "Mul",
    "Power": "Pow",
    "ShapeOf": "Shape",
    "Subtract": "Sub",
}
# Weights are stored small, and these widen and scale them.
_ON_CONSTANTS: dict[str, Callable[..., np.ndarray]] = {
    "Convert": lambda x: x.astype(np.float32),
    "Multiply": np.multiply,
    "Subtract": np.subtract,
    "Transpose": np.transpose,
}


def read_openvino(model: Any) -> onnx.ModelProto:
    graph = Rebuilt()
    values: dict[str, list[Any]] = {}  # each operator's outputs
    for operator in model.get_ordered_ops():
        kind = operator.get_type_name()
        inputs = [values[each.get_node().name][each.get_index()] for each in operator.input_values()]
        if kind == "Result":
            return graph.model(inputs[0])
        if kind in ("Parameter", "Constant"):
            values[operator.name] = [INPUT if kind == "Parameter" else np.array(operator.data)]
        elif kind == "Reshape" and not isinstance(inputs[0], str):
            values[operator.name] = [inputs[0].reshape(operator.get_output_shape(0))]
        elif kind in _ON_CONSTANTS and not any(isinstance(each, str) for each in inputs):
            values[operator.name] = [_ON_CONSTANTS[kind](*inputs)]
        elif kind in ("Split", "VariadicSplit"):
            axis = inputs[1].item()
            ends = np.cumsum([0, *(each.get_partial_shape()[axis].get_length() for each in operator.outputs())])
            values[operator.name] = [graph.node("Slice", inputs[0], [a], [b], [axis]) for a, b in pairwise(ends)]
        else:
            values[operator.name] = [_node(graph, kind, inputs, operator)] * operator.get_output_size()
    raise NotImplementedError("a model with no output")


def _node(graph: Rebuilt, kind: str, inputs: list[Any], operator: Any) -> Value:
    (x, *rest), a = inputs, operator.get_attributes()
    window = {"strides": a.get("strides"), "pads": [*a.get("pads_begin", ()), *a.get("pads_end", ())]}
    if a.get("auto_pad", "explicit") != "explicit":
        window = {"strides": a["strides"], "auto_pad": a["auto_pad"].upper()}
    if kind in _ALIKE:
        return graph.node(_ALIKE[kind], *inputs)
    match kind:
        case "Convolution" | "GroupConvolution":
            stored = list(operator.get_input_shape(1))
            groups, shape = stored[0] if len(stored) == 5 else 1, [-1, *stored[-3:]]
            weight = graph.node("Reshape", rest[0], shape) if isinstance(rest[0], str) else rest[0].reshape(shape)
            return graph.node("Conv", x, weight, group=groups, dilations=a["dilations"], **window)
        case "SquaredDifference":
            return graph.node("Pow", graph.node("Sub", *inputs), np.float32(2))
        case "FakeQuantize" if a["levels"] != 256 or max(each.size for each in rest) > 1:
            steps = [np.float32((high - low) / (a["levels"] - 1)) for low, high in (rest[:2], rest[2:])]
            x = graph.node("Sub", graph.node("Min", graph.node("Max", x, rest[0]), rest[1]), rest[0])
            levels = graph.node("Round", graph.node("Div", x, steps[0]))
            return graph.node("Add", graph.node("Mul", levels, steps[1]), rest[2])
        case "FakeQuantize":
            low, high, out_low, out_high = (each.item() for each in rest)
            scale, gain = (high - low) / (a["levels"] - 1), (out_high - out_low) / (high - low)
            x, shift = graph.rounded(x, scale, np.uint8(round(-low / scale))), out_low - gain * low
            if np.allclose([low, high], [out_low, out_high], atol=scale / 100):
                return x
            return graph.node("Add", graph.node("Mul", x, np.float32(gain)), np.float32(shift))
        case "MaxPool" | "AvgPool":
            window |= {"ceil_mode": a["rounding_type"] != "floor", "count_include_pad": not a.get("exclude-pad")}
            return graph.node(kind.replace("Avg", "Average"), x, kernel_shape=a["kernel"], **window)
        case "MatMul":
            for side, key in enumerate(("transpose_a", "transpose_b")):
                if a[key]:
                    inputs[side] = _turned(graph, inputs[side], len(operator.get_input_partial_shape(side)))
            return graph.node("MatMul", *inputs)
        case "Clamp":
            return graph.node("Clip", x, np.float32(a["min"]), np.float32(a["max"]))
        case "Swish":
            return graph.node("Mul", x, graph.node("Sigmoid", x))
        case "HSigmoid" | "HardSigmoid":
            alpha, beta = (each.item() for each in rest) if rest else (1 / 6, 0.5)
            return graph.node("HardSigmoid", x, alpha=alpha, beta=beta)
        case "Gelu":
            return graph.node("Gelu", x, approximate="tanh" if a["approximation_mode"] == "TANH" else "none")
        case "ReduceMean" | "ReduceMax" | "ReduceMin" | "ReduceSum":
            return graph.node(kind, x, rest[0].ravel(), keepdims=a["keep_dims"])
        case "Interpolate":
            return graph.node("Resize", x, "", "", rest[0], mode="linear")
        case "Concat" | "Softmax":
            return graph.node(kind, *inputs, axis=a["axis"])
        case "Convert":
            return x
        case "Pad":
            return graph.node(kind, x, np.concatenate(rest[:2]), *rest[2:], mode=a["pad_mode"])
        case "PRelu":  # which takes a list of slopes to be along the channels
            rank = len(operator.get_input_partial_shape(0))
            return graph.node(kind, x, rest[0].reshape(-1, *[1] * (rank - 2)) if rest[0].ndim == 1 else rest[0])
        case "BatchNormInference":
            return graph.node("BatchNormalization", *inputs, epsilon=a["epsilon"])
        case "AdaptiveAvgPool" if rest[0].max() == 1:
            return graph.node("GlobalAveragePool", x)
        case "Reshape":
            lengths = [each.get_length() if each.is_static else -1 for each in operator.get_output_partial_shape(0)]
            known = lengths and -1 not in lengths[1:]  # then the batch is free, however the file works it out
            return graph.node(kind, x, [-1, *lengths[1:]] if known else rest[0])
        case "Transpose":
            return graph.node(kind, x, perm=rest[0].tolist())
        case "Gather":
            return graph.node(kind, x, rest[0], axis=rest[1].item())
        case "Slice":
            return graph.node(kind, x, rest[0], rest[1], rest[3] if rest[3:] else "", rest[2])
        case "MVN":
            centred = graph.node("Sub", x, graph.node("ReduceMean", x, rest[0]))
            variance = graph.node("ReduceMean", graph.node("Mul", centred, centred), rest[0])
            return graph.node("Div", centred, graph.node("Sqrt", graph.node("Add", variance, np.float32(a["eps"]))))
        case "ScaledDotProductAttention":
            width = operator.get_input_partial_shape(0)[3].get_length()
            scores = graph.node("MatMul", x, _turned(graph, rest[0], 4))
            scores = graph.node("Mul", scores, rest[3] if rest[3:] else np.float32(width**-0.5))
            return graph.node("MatMul", graph.node("Softmax", scores, axis=-1), rest[1])
    return graph.node(f"{kind} of OpenVINO")  # refused only if the logits turn out to need it


def _turned(graph: Rebuilt, x: Value, rank: int) -> Value:
    """With its last two axes swapped."""
    order = [*range(rank - 2), rank - 1, rank - 2]
    return graph.node("Transpose", x, perm=order) if isinstance(x, str) else x.transpose(order)
