"""Static per-channel INT8 quantisation with ONNX Runtime's quantiser."""

import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
import onnx

from robustc_export.description import INPUT, OUTPUT
from robustc_export.quiet import quietly

LAYERS = ("Conv", "Gemm", "MatMul", "Add")
# x86 CPUs without VNNI add two products in 16 bits. With larger weights that sum saturates, and answers vary by CPU.
LARGEST_WEIGHT = {False: 64, True: 127}  # by whether the full range is used
_CALIBRATION_BATCH = 16
_BACK_TO_THE_FEATURES = ("Add", 1), ("Sub", 0), ("Div", 1), ("Gemm", 0), ("Mul", 0)  # from the logits, through Sureness


class _Calibration:
    """The reader interface that the quantiser asks for."""

    def __init__(self, pixels: np.ndarray) -> None:
        self._batches: Iterator[np.ndarray] = iter(np.array_split(pixels, -(-len(pixels) // _CALIBRATION_BATCH)))

    def get_next(self) -> dict[str, np.ndarray] | None:
        batch = next(self._batches, None)
        return None if batch is None else {INPUT: batch}


def tail_of(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """The last layer and the sureness, which stay in float: they are cheap, and rounded logits would tie."""
    nodes, tensor = model.graph.node, OUTPUT
    makers = {name: node for node in nodes for name in node.output}
    for kind, side in _BACK_TO_THE_FEATURES:
        if tensor not in makers or makers[tensor].op_type != kind:  # it has no sureness
            return [makers[OUTPUT]]
        tensor = makers[tensor].input[side]
    later, tail = {tensor}, []
    for node in nodes:
        if later & set(node.input):
            later |= set(node.output)
            tail.append(node)
    return tail


def quantise(
    model: onnx.ModelProto,
    pixels: np.ndarray,
    keep_float: Collection[str] = (),
    full_range: bool = False,
    for_tensorrt: bool = False,
) -> onnx.ModelProto:
    """CPUs want uint8 activations and int32 biases. TensorRT takes only symmetric int8, with biases in float."""
    from onnxruntime.quantization import QuantFormat, QuantType, quantize_static

    operators = {node.op_type for node in model.graph.node}
    # Listed, ReLUs merge into the rounding before them. A transformer's residual stream is too wide for 8 bits.
    kinds = [*LAYERS, "Relu", "Clip", "MaxPool"]
    if for_tensorrt or "LayerNormalization" in operators:
        kinds = ["Conv", "Gemm", "MatMul"]
    options = {"ActivationSymmetric": True, "QuantizeBias": False, "OpTypesToExcludeOutputQuantization": kinds}
    with tempfile.TemporaryDirectory() as folder, quietly():
        source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(model, source)
        quantize_static(
            source,
            target,
            _Calibration(pixels),
            quant_format=QuantFormat.QDQ,
            op_types_to_quantize=kinds,
            per_channel=True,
            reduce_range=not (full_range or for_tensorrt),
            activation_type=QuantType.QInt8 if for_tensorrt else QuantType.QUInt8,
            weight_type=QuantType.QInt8,
            nodes_to_exclude=[*(node.name for node in tail_of(model)), *keep_float],
            calibration_providers=["CPUExecutionProvider"],
            extra_options=options if for_tensorrt else {},
        )
        quantised = onnx.load(target)
    del quantised.graph.value_info[:]
    return quantised
