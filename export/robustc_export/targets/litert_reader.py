"""A .tflite file's own weights and scales as an ONNX graph.

Tensors keep the file's layout. Turning one around a convolution costs nothing, since torch only makes a view.
"""

from typing import Any

import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema

from robustc_export.description import INPUT
from robustc_export.targets.litert_layers import CHANNELS_LAST, CONV, DENSE, DEPTHWISE, SAME, same_padding
from robustc_export.targets.rebuilding import Rebuilt, Value

_OPERATORS, _TYPES, _FUSED = (
    {number: name for name, number in vars(table).items() if name.isupper()}
    for table in (schema.BuiltinOperator, schema.TensorType, schema.ActivationFunctionType)
)
_ALIKE = {name.upper(): name for name in ("Abs", "Add", "Div", "Elu", "Exp", "Log", "Mul", "Neg", "Pow", "Relu")}
_ALIKE |= {name.upper(): name for name in ("Sqrt", "Sub", "Tanh", "Tile")} | {"PRELU": "PRelu", "QUANTIZE": "Identity"}
_ALIKE |= {"LOGISTIC": "Sigmoid", "HARD_SWISH": "HardSwish", "MAXIMUM": "Max", "MINIMUM": "Min"}
_REDUCTIONS = {"MEAN": "ReduceMean", "SUM": "ReduceSum", "REDUCE_MAX": "ReduceMax", "REDUCE_MIN": "ReduceMin"}
_CLIPS = {"RELU6": (0, 6), "RELU_0_TO_1": (0, 1), "RELU_N1_TO_1": (-1, 1)}
_WINDOWS = (CONV, DEPTHWISE, "MAX_POOL_2D", "AVERAGE_POOL_2D", "RESIZE_BILINEAR")
_TO_LAST = [0, 2, 3, 1]


def operator_name(model: Any, operator: Any) -> str:
    code = model.operatorCodes[operator.opcodeIndex]
    return _OPERATORS[max(code.builtinCode, code.deprecatedBuiltinCode)]  # older files have only the second


def read_litert(content: bytes, turn: bool = False) -> onnx.ModelProto:
    """`turn` has a file that takes NHWC take NCHW instead."""
    model, graph = schema.ModelT.InitFromPackedBuf(content), Rebuilt()
    main = model.subgraphs[0]

    def rounded(value: Value, tensor: Any) -> Value:
        if not (grid := _grid(tensor)):
            return value
        return graph.rounded(value, grid.scale[0], _type(tensor).type(grid.zeroPoint[0]))

    values: dict[int, Any] = {-1: None}  # an input that is left out
    for number, tensor in enumerate(main.tensors):
        buffer = model.buffers[tensor.buffer]
        data = content[buffer.offset : buffer.offset + buffer.size] if buffer.size else buffer.data
        values[number] = _constant(tensor, data) if data is not None and len(data) else None
    pixels, logits = main.tensors[main.inputs[0]], main.outputs[0]
    turned = graph.node("Transpose", INPUT, perm=_TO_LAST) if turn else INPUT
    values[main.inputs[0]] = rounded(turned, pixels)
    for operator in main.operators:
        output, options = main.tensors[operator.outputs[0]], operator.builtinOptions
        if values[logits] is not None or _TYPES[output.type] in ("INT32", "INT64"):  # each shape is in the file anyway
            continue
        inputs, shapes = (
            [values[number] for number in operator.inputs],
            (main.tensors[operator.inputs[0]].shape, output.shape),
        )
        result = _node(graph, operator_name(model, operator), inputs, options, shapes)
        if fused := getattr(options, "fusedActivationFunction", 0):
            result = _node(graph, _FUSED[fused], [result], None, shapes)
        values[operator.outputs[0]] = rounded(result, output)
    return graph.model(values[logits])


def _type(tensor: Any) -> np.dtype:
    return np.dtype(_TYPES[tensor.type].lower())


def _grid(tensor: Any) -> Any:
    grid = tensor.quantization
    return grid if grid and grid.scale is not None and len(grid.scale) and _type(tensor).kind in "iu" else None


def _constant(tensor: Any, data: Any) -> Any:
    values = np.frombuffer(data, _type(tensor)).reshape(() if tensor.shape is None else tensor.shape)
    if not (grid := _grid(tensor)):
        return values
    along = [-1 if axis == grid.quantizedDimension % values.ndim else 1 for axis in range(values.ndim)]
    return np.float32((values - grid.zeroPoint.reshape(along)) * grid.scale.reshape(along))


def _node(graph: Rebuilt, kind: str, inputs: list[Any], options: Any, shapes: Any) -> Value:
    (x, *rest), (before, after) = inputs, shapes
    if kind in _ALIKE:
        return graph.node(_ALIKE[kind], *inputs)
    if kind in _REDUCTIONS:
        return graph.node(_REDUCTIONS[kind], x, rest[0].ravel(), keepdims=int(options.keepDims))
    if kind in _CLIPS:
        return graph.node("Clip", x, *np.array(_CLIPS[kind], np.float32))
    if kind in _WINDOWS:
        result = _window(graph, kind, graph.node("Transpose", x, perm=CHANNELS_LAST), rest, options, before)
        return graph.node("Transpose", result, perm=_TO_LAST)
    if kind == DENSE:
        rows = graph.node("Reshape", x, [-1, rest[0].shape[1]])
        result = graph.node("Gemm", rows, *(each for each in rest if each is not None), transB=1)
        return graph.node("Reshape", result, [-1, *after[1:]])
    match kind:
        case "DEQUANTIZE" | "CAST":
            return x if isinstance(x, str) else x.astype(np.float32)
        case "RESHAPE" | "SQUEEZE" | "EXPAND_DIMS":
            return graph.node("Reshape", x, [-1, *after[1:]])
        case "PAD" | "PADV2":
            return graph.node("Pad", x, rest[0].T.ravel(), *rest[1:])
        case "TRANSPOSE":
            return graph.node("Transpose", x, perm=rest[0].tolist())
        case "CONCATENATION":
            return graph.node("Concat", *inputs, axis=options.axis)
        case "SOFTMAX":
            return graph.node("Softmax", graph.node("Mul", x, np.float32(options.beta)))
        case "LEAKY_RELU":
            return graph.node("LeakyRelu", x, alpha=options.alpha)
        case "GELU":
            return graph.node("Gelu", x, approximate="tanh" if options and options.approximate else "none")
        case "RSQRT":
            return graph.node("Reciprocal", graph.node("Sqrt", x))
        case "SQUARE" | "SQUARED_DIFFERENCE":
            return graph.node("Pow", graph.node("Sub", *inputs) if rest else x, np.float32(2))
        case "BATCH_MATMUL":
            first, second = ("ji" if options.adjX else "ij"), ("kj" if options.adjY else "jk")
            return graph.node("Einsum", *inputs, equation=f"...{first},...{second}->...ik")
    raise NotImplementedError(f"the operator {kind}")


def _window(graph: Rebuilt, kind: str, x: str, rest: list[Any], options: Any, shape: np.ndarray) -> str:
    """On channels first."""
    if kind == "RESIZE_BILINEAR":
        at = b"half_pixel" if options.halfPixelCenters else b"align_corners" if options.alignCorners else b"asymmetric"
        return graph.node("Resize", x, "", "", rest[0], mode="linear", coordinate_transformation_mode=at)

    def placed(reach: Any) -> dict[str, list[int]]:
        strides = [options.strideH, options.strideW]
        pads = same_padding(shape[1:3], np.array(reach), np.array(strides)) * (options.padding == SAME)
        return {"strides": strides, "pads": pads.ravel().tolist()}

    if "POOL" in kind:
        kernel = [options.filterHeight, options.filterWidth]
        return graph.node("MaxPool" if "MAX" in kind else "AveragePool", x, kernel_shape=kernel, **placed(kernel))
    weight = rest[0].transpose((0, 3, 1, 2) if kind == CONV else (3, 0, 1, 2))
    gaps, bias = [options.dilationHFactor, options.dilationWFactor], [each for each in rest[1:] if each is not None]
    window = placed((np.array(weight.shape[2:]) - 1) * gaps + 1)
    return graph.node("Conv", x, weight, *bias, group=int(shape[3] // weight.shape[1]), dilations=gaps, **window)
