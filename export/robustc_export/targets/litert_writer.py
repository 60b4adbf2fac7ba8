"""Layers as a .tflite flatbuffer, by LiteRT's schema and its specification of 8-bit quantisation."""

from typing import Any, NamedTuple

import flatbuffers
import numpy as np
import torch
from ai_edge_litert import schema_py_generated as schema

from robustc_export.description import INPUT, OUTPUT
from robustc_export.targets.litert_layers import CONV, DENSE, DEPTHWISE, WEIGHTED, Layer, Layers
from robustc_export.targets.litert_metadata import NAME, standard_metadata

# Each operator's table of options, and the version of it that takes int8.
_OPERATORS = {
    CONV: ("Conv2DOptions", 3),
    DEPTHWISE: ("DepthwiseConv2DOptions", 3),
    DENSE: ("FullyConnectedOptions", 4),
    "ADD": ("AddOptions", 2),
    "MUL": ("MulOptions", 2),
    "SUB": ("SubOptions", 2),
    "DIV": ("DivOptions", 2),
    **dict.fromkeys(("MEAN", "REDUCE_MAX", "REDUCE_MIN"), ("ReducerOptions", 2)),
    "MAX_POOL_2D": ("Pool2DOptions", 2),
    "RESIZE_BILINEAR": ("ResizeBilinearOptions", 3),
    **dict.fromkeys(("PAD", "RELU", "RELU6", "LOGISTIC", "MAXIMUM", "DEQUANTIZE"), (None, 2)),
    **dict.fromkeys(("RESHAPE", "HARD_SWISH", "QUANTIZE"), (None, 1)),
}
_KEEP_THEIR_INPUTS_GRID = ("PAD", "MAX_POOL_2D", "RESHAPE", "RESIZE_BILINEAR")
_CALIBRATION_BATCH, _LARGEST_WEIGHT, _LARGEST_BIAS, _LEAST_RESCALING = 16, 127, 2**30, 2**-30


class Grid(NamedTuple):
    scale: Any  # one, or one for each channel
    zero: int = 0
    axis: int = 0


def flatbuffer(network: Layers, precision: str, calibration: np.ndarray | None, labels: str) -> bytes:
    file, grids = _File(), {} if calibration is None else _grids(network, calibration)
    levelling, tail, every = ([it.output for it in part] for part in (network.levelling, network.tail, network.layers))
    in_float, in_half = {"fp32": (every, []), "fp16": (every, every), "int8": (levelling + tail, tail)}[precision]

    def tensor(name: str, int8: bool, suffix: str = "") -> int:
        kind, grid = (np.int8, grids[name]) if int8 else (np.float32, None)
        return file.tensor(name + suffix, kind, network.shapes[name], grid)

    def convert(name: str, operator: str) -> None:
        before, numbers[name] = numbers[name], tensor(name, operator == "QUANTIZE", f"/{operator.lower()}d")
        file.operator(operator, _OPERATORS[operator][1], [before], numbers[name], {})

    # Floats go in and come out at every precision, since MediaPipe and the Task Library take no int8.
    numbers = {INPUT: (pixels := tensor(INPUT, int8=False))}
    if grids and not levelling:
        convert(INPUT, "QUANTIZE")
    for layer in network.layers:
        if grids and layer is network.tail[0]:
            convert(layer.inputs[0], "DEQUANTIZE")
        inputs, name = [numbers[name] for name in layer.inputs], layer.output
        int8 = name not in in_float
        if layer.operator not in WEIGHTED:
            inputs += [file.constant(f"{name}/argument", each) for each in layer.constants]
        elif int8:
            inputs += [file.constant(f"{name}/{part}", *rest) for part, *rest in _integers(layer, grids)]
        else:
            for part, values in zip(("weight", "bias"), layer.constants, strict=True):
                inputs.append(file.floats(f"{name}/{part}", values, half=name in in_half))
        numbers[name] = tensor(name, int8)
        file.operator(layer.operator, _version(layer, network, int8), inputs, numbers[name], layer.options)
        if grids and levelling[-1:] == [name]:
            convert(name, "QUANTIZE")
    return file.finished(pixels, numbers[OUTPUT], standard_metadata(network.shapes[INPUT][3], labels))


def _version(layer: Layer, network: Layers, int8: bool) -> int:
    if layer.operator == CONV and layer.constants[0].shape[3] != network.shapes[layer.inputs[0]][3]:
        return 6  # in groups
    if int8 or layer.operator == "RESIZE_BILINEAR":
        return _OPERATORS[layer.operator][1]
    return 2 if layer.operator == DEPTHWISE and layer.options["dilationHFactor"] > 1 else 1


@torch.no_grad()
def _grids(network: Layers, pixels: np.ndarray) -> dict[str, Grid]:
    ranges = dict.fromkeys((layer.output for layer in network.layers), (0.0, 0.0))

    def widen(name: str, value: torch.Tensor) -> None:
        if name in ranges:
            ranges[name] = min(ranges[name][0], value.min().item()), max(ranges[name][1], value.max().item())

    for batch in torch.from_numpy(pixels).split(_CALIBRATION_BATCH):
        network.graph(batch, watch=widen)
    grids = {INPUT: Grid(1 / 255, -128)}  # which holds each level of a photo exactly
    for layer in network.layers:
        low, high = (0, 6) if layer.output.endswith("/clipped") else ranges[layer.output]
        scale = max(high - low, 1e-4) / 255
        grids[layer.output] = Grid(scale, round(-128 - low / scale))
        if layer.operator in _KEEP_THEIR_INPUTS_GRID:
            grids[layer.output] = grids[layer.inputs[0]]
        elif layer.operator == "LOGISTIC":
            grids[layer.output] = Grid(1 / 256, -128)
    return grids


def _integers(layer: Layer, grids: dict[str, Grid]) -> list[tuple[str, np.ndarray, Grid]]:
    (weight, bias), axis = layer.constants, layer.channel_axis
    before, after = grids[layer.inputs[0]].scale, grids[layer.output].scale
    scale = np.abs(np.moveaxis(weight, axis, 0)).reshape(len(bias), -1).max(1) / _LARGEST_WEIGHT
    # A channel with next to no weights must still fit its bias into 32 bits.
    scale = np.maximum(scale, np.maximum(np.abs(bias) / _LARGEST_BIAS, after * _LEAST_RESCALING) / before)
    scale = np.float32(scale.max(keepdims=True) if layer.operator == DENSE else scale)  # older runtimes take only one
    levels = np.moveaxis(np.moveaxis(weight, axis, -1) / scale, -1, axis)
    return [
        ("weight", levels.round().astype(np.int8), Grid(scale, axis=axis)),
        ("bias", (bias / (before * scale)).round().astype(np.int32), Grid(before * scale)),
    ]


class _Buffer(schema.BufferT):
    def Pack(self, builder: flatbuffers.Builder) -> int:
        builder.Prep(16, len(self.data))  # the schema asks for this alignment, and its Python code does not give it
        return super().Pack(builder)


class _File:
    def __init__(self) -> None:
        self._graph = schema.SubGraphT(tensors=[], operators=[], name="main")
        self._buffers: list[Any] = [schema.BufferT()]  # the first is always empty
        self._codes: dict[tuple[str, int], int] = {}

    def tensor(self, name: str, kind: Any, shape: Any, grid: Grid | None = None, buffer: int = 0) -> int:
        tensor = schema.TensorT(list(shape), getattr(schema.TensorType, np.dtype(kind).name.upper()), buffer, name)
        if grid:
            scale = np.atleast_1d(np.float32(grid.scale))
            tensor.quantization = schema.QuantizationParametersT(
                scale=scale, zeroPoint=np.full(len(scale), grid.zero, np.int64), quantizedDimension=grid.axis
            )
        self._graph.tensors.append(tensor)
        return len(self._graph.tensors) - 1

    def constant(self, name: str, values: Any, grid: Any = None) -> int:
        self._buffers.append(_Buffer(np.frombuffer(values.tobytes(), np.uint8)))
        return self.tensor(name, values.dtype, values.shape, grid, len(self._buffers) - 1)

    def floats(self, name: str, values: np.ndarray, half: bool) -> int:
        if not half:
            return self.constant(name, values.astype(np.float32))
        widened = self.tensor(name, np.float32, values.shape)
        self.operator("DEQUANTIZE", 3, [self.constant(f"{name}/half", values.astype(np.float16))], widened, {})
        return widened

    def operator(self, name: str, version: int, inputs: list[int], output: int, options: dict[str, Any]) -> None:
        operator = schema.OperatorT(self._codes.setdefault((name, version), len(self._codes)), inputs, [output])
        if table := _OPERATORS[name][0]:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, table)
            operator.builtinOptions = getattr(schema, f"{table}T")(**options)
        self._graph.operators.append(operator)

    def finished(self, pixels: int, logits: int, metadata: bytes) -> bytes:
        self._buffers.append(_Buffer(np.frombuffer(metadata, np.uint8)))
        self._graph.inputs, self._graph.outputs = [pixels], [logits]
        numbered = ((getattr(schema.BuiltinOperator, name), version) for name, version in self._codes)
        codes = [schema.OperatorCodeT(code, version=version, builtinCode=code) for code, version in numbered]
        ends = [schema.TensorMapT(INPUT, pixels)], [schema.TensorMapT(OUTPUT, logits)]
        model = schema.ModelT(3, codes, [self._graph], "robustc", self._buffers)
        model.metadata = [schema.MetadataT(NAME, len(self._buffers) - 1)]
        model.signatureDefs = [schema.SignatureDefT(*ends, signatureKey="serving_default")]
        builder = flatbuffers.Builder(sum(len(each.data) + 512 for each in self._buffers[1:]) + 2**16)
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())
