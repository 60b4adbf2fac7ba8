"""A .tflite file's own weights and scales as an ONNX graph, with channels first."""

from typing import Any

import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema

from robustc_export.description import INPUT
from robustc_export.targets.litert_layers import (
    ACTIVATIONS,
    CHANNELS_LAST,
    CONV,
    DENSE,
    DEPTHWISE,
    ELEMENTWISE,
    EXTREMES,
    SAME,
    same_padding,
)
from robustc_export.targets.rebuilding import Rebuilt, Value

_OPERATORS, _TYPES = (
    {number: name for name, number in vars(table).items() if name.isupper()}
    for table in (schema.BuiltinOperator, schema.TensorType)
)
_ALIKE = {"LOGISTIC": "Sigmoid", "HARD_SWISH": "HardSwish", "RELU": "Relu", "QUANTIZE": "Identity"}
_ALIKE |= {ours: theirs for theirs, ours in ELEMENTWISE.items()}
_EXTREMES = {ours: theirs for theirs, ours in EXTREMES.items()}


def read_litert(content: bytes) -> onnx.ModelProto:
    model, graph = schema.ModelT.InitFromPackedBuf(content), Rebuilt()
    main = model.subgraphs[0]

    def rounded(value: Value, number: int) -> Value:
        grid = main.tensors[number].quantization
        return graph.rounded(value, grid.scale[0], np.int8(grid.zeroPoint[0])) if grid else value

    values = {
        number: _constant(tensor, model.buffers[tensor.buffer].data)
        for number, tensor in enumerate(main.tensors)
        if model.buffers[tensor.buffer].data is not None
    }
    values[main.inputs[0]] = rounded(INPUT, main.inputs[0])
    for operator in main.operators:
        kind, options = _OPERATORS[model.operatorCodes[operator.opcodeIndex].builtinCode], operator.builtinOptions
        inputs, shape = [values[number] for number in operator.inputs], main.tensors[operator.inputs[0]].shape
        result = _node(graph, kind, inputs, options, shape)
        if fused := getattr(options, "fusedActivationFunction", 0):
            result = _node(graph, {number: name for name, number in ACTIVATIONS.items()}[fused], [result], None, shape)
        values[operator.outputs[0]] = rounded(result, operator.outputs[0])
    return graph.model(values[main.outputs[0]])


def _constant(tensor: Any, data: np.ndarray) -> Any:
    values = data.view(_TYPES[tensor.type].lower()).reshape(tensor.shape)
    if not (grid := tensor.quantization):
        return values
    along = [-1 if axis == grid.quantizedDimension else 1 for axis in range(values.ndim)]
    return np.float32(values * grid.scale.reshape(along))


def _node(graph: Rebuilt, kind: str, inputs: list[Any], options: Any, shape: np.ndarray) -> Value:
    x, *rest = inputs
    if kind in (CONV, DEPTHWISE):
        weight = rest[0].transpose((0, 3, 1, 2) if kind == CONV else (3, 0, 1, 2))
        gaps = [options.dilationHFactor, options.dilationWFactor]
        window = _window(options, shape, (np.array(weight.shape[2:]) - 1) * gaps + 1)
        return graph.node("Conv", x, weight, rest[1], group=int(shape[3] // weight.shape[1]), dilations=gaps, **window)
    if kind == DENSE:
        return graph.node("Gemm", *inputs, transB=1)
    if kind in _ALIKE:
        return graph.node(_ALIKE[kind], *inputs)
    if kind in _EXTREMES:
        return graph.node(_EXTREMES[kind], x, np.argsort(CHANNELS_LAST)[rest[0]])
    match kind:
        case "DEQUANTIZE":
            return x if isinstance(x, str) else x.astype(np.float32)
        case "RELU6":
            return graph.node("Clip", x, np.float32(0), np.float32(6))
        case "MAX_POOL_2D":
            kernel = [options.filterHeight, options.filterWidth]
            return graph.node("MaxPool", x, kernel_shape=kernel, **_window(options, shape, np.array(kernel)))
        case "PAD":
            return graph.node("Pad", x, rest[0][CHANNELS_LAST].T.ravel())
        case "MEAN":
            return graph.node("ReduceMean", x, [2, 3], keepdims=int(options.keepDims))
        case "RESHAPE":
            return graph.node("Reshape", x, [-1, rest[0][-1], *rest[0][1:-1]])
        case "RESIZE_BILINEAR":
            return graph.node("Resize", x, "", "", rest[0], mode="linear")
    raise NotImplementedError(f"the operator {kind}")


def _window(options: Any, shape: np.ndarray, reach: np.ndarray) -> dict[str, list[int]]:
    strides = [options.strideH, options.strideW]
    pads = same_padding(shape[1:3], reach, np.array(strides)) * (options.padding == SAME)
    return {"strides": strides, "pads": pads.ravel().tolist()}
