"""A convolutional student's ONNX graph as LiteRT's operators: channels last, with constants and ReLUs merged in."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import torch

from robustc.networks.onnx_graph import TorchGraph
from robustc_export.description import INPUT
from robustc_export.int8 import tail_of

CONV, DEPTHWISE, DENSE = WEIGHTED = "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"
SAME, VALID = 0, 1  # as the schema numbers them
ACTIVATIONS = {"RELU": 1, "RELU6": 3}
ELEMENTWISE = {"Add": "ADD", "Mul": "MUL", "Sub": "SUB", "Div": "DIV", "Max": "MAXIMUM"}
EXTREMES = {"ReduceMax": "REDUCE_MAX", "ReduceMin": "REDUCE_MIN"}
CHANNELS_LAST = [0, 3, 1, 2]  # where each of ONNX's axes goes


@dataclass
class Layer:
    operator: str
    inputs: list[str]
    output: str
    constants: list[np.ndarray] = field(default_factory=list)  # weight and bias, or integer arguments
    options: dict[str, Any] = field(default_factory=dict)  # under the schema's names

    @property
    def channel_axis(self) -> int:
        """Of the weight."""
        return 3 if self.operator == DEPTHWISE else 0


class Layers:
    """Tensors keep their ONNX names. Raises NotImplementedError for what LiteRT would not run in integers."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.graph = TorchGraph(model, torch.device("cpu"))
        image = [dim.dim_value or 1 for dim in model.graph.input[0].type.tensor_type.shape.dim]
        values = {INPUT: torch.zeros(image)}
        with torch.no_grad():
            self.graph(values[INPUT], watch=values.__setitem__)
        self.shapes = {name: tuple(_channels_last(value).shape) for name, value in values.items()}
        self.layers: list[Layer] = []
        self._tail = {node.output[0] for node in tail_of(model)}
        self._constants = {name: value.numpy() for name, value in (self.graph.constants | values).items()}
        self._made_by: dict[str, Layer | None] = {INPUT: None}  # every tensor that depends on the pixels
        self._readers = Counter(name for node in model.graph.node if node.op_type != "Shape" for name in node.input)
        for node in model.graph.node:
            if node.op_type != "Shape" and self._made_by.keys() & set(node.input):
                attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
                self._convert(node.op_type, [name for name in node.input if name], node.output[0], attributes)

    @property
    def levelling(self) -> list[Layer]:
        """The first layers, up to the normalisation after their division. A dim image needs them in float."""
        body = self.layers[: -len(self.tail)]
        divisions = [number for number, layer in enumerate(body) if layer.operator == "DIV"]
        return body[: divisions[-1] + 2] if divisions else []

    @property
    def tail(self) -> list[Layer]:
        """The last layer and the sureness. In 8 bits, an unfamiliar image's logits would be clipped to one value."""
        return [layer for layer in self.layers if layer.output in self._tail]

    def _convert(self, kind: str, inputs: list[str], y: str, a: dict[str, Any]) -> None:
        x, *others = (name for name in inputs if name in self._made_by)
        given = [self._constants[name] for name in inputs if name in self._constants and name not in self._made_by]
        spatial = len(self.shapes[x]) == 4
        match kind:
            case _ if kind in ELEMENTWISE and others and len(self.shapes[others[0]]) == len(self.shapes[x]):
                self._add(Layer(ELEMENTWISE[kind], inputs, y))
            case "Max" if given[0].size == 1:
                self._add(Layer("MAXIMUM", [x], y, [np.float32(given[0]).reshape(1)]))
            case _ if kind in EXTREMES and spatial and len(self.shapes[y]) == 4:
                axes = _arguments(np.take(CHANNELS_LAST, given[0]))
                self._add(Layer(EXTREMES[kind], [x], y, [axes], {"keepDims": True}))
            case "Add" | "Mul" if given:
                self._affine(x, y, **{"shift" if kind == "Add" else "scale": self._by_channel(given[0], y)})
            case "Sub" if given and x == inputs[0]:
                self._affine(x, y, shift=-self._by_channel(given[0], y))
            case "Div" if given and x == inputs[0]:
                self._affine(x, y, scale=1 / self._by_channel(given[0], y))
            case "BatchNormalization":
                scale = given[0] / np.sqrt(given[3] + a.get("epsilon", 1e-5))
                self._affine(x, y, scale, given[1] - given[2] * scale)
            case "Conv" if spatial and not others:
                self._convolution(x, y, given[0], given[1] if given[1:] else np.zeros(len(given[0])), a)
            case "Gemm" if not others and a.get("transB"):
                self._add(Layer(DENSE, [x], y, [given[0], given[1] if given[1:] else np.zeros(len(given[0]))]))
            case "AveragePool" if a.get("count_include_pad") or not any(a.get("pads", ())):
                # As a convolution it takes in the normalisation that follows, so that pixels are rounded only once.
                mean = np.full((self.shapes[x][3], 1, *a["kernel_shape"]), 1 / np.prod(a["kernel_shape"]))
                self._convolution(x, y, mean, np.zeros(len(mean)), a | {"group": len(mean)})
            case "MaxPool" if not any(a.get("pads", ())) or self._never_negative(x):  # LiteRT pads with zeros
                x, options = self._window(x, y, a["kernel_shape"], a)
                options["filterHeight"], options["filterWidth"] = a["kernel_shape"]
                self._add(Layer("MAX_POOL_2D", [x], y, options=options))
            case "ReduceMean" | "GlobalAveragePool" if spatial and self._same_channels(x, y):
                self._add(Layer("MEAN", [x], y, [_arguments([1, 2])], {"keepDims": len(self.shapes[y]) == 4}))
            case "Reshape" | "Flatten" | "Squeeze" if self._same_channels(x, y):
                self._add(Layer("RESHAPE", [x], y, [_arguments(self.shapes[y])]))
            case "Resize" if a.get("mode") == b"linear" and not a.get("antialias"):
                self._add(
                    Layer("RESIZE_BILINEAR", [x], y, [_arguments(self.shapes[y][1:3])], {"halfPixelCenters": True})
                )
            case "Relu":
                self._activation(x, y, "RELU")
            case "Clip" if given == [0, 6]:
                self._activation(x, y, "RELU6")
            case "Sigmoid" | "HardSwish":
                self._add(Layer("LOGISTIC" if kind == "Sigmoid" else "HARD_SWISH", [x], y))
            case "HardSigmoid":
                line, clipped = f"{y}/line", f"{y}/clipped"
                self.shapes |= dict.fromkeys((line, clipped), self.shapes[y])
                self._affine(x, line, 6 * a.get("alpha", 0.2), 6 * a.get("beta", 0.5))
                self._activation(line, clipped, "RELU6")
                self._affine(clipped, y, 1 / 6)
            case _:
                raise NotImplementedError(f"its {kind} operator")

    def _add(self, layer: Layer) -> None:
        self.layers.append(layer)
        self._made_by[layer.output] = layer

    def _merged_into(self, x: str, y: str, operators: tuple[str, ...]) -> Layer | None:
        """The layer that makes `x`, now making `y`, if nothing else needs `x`."""
        layer = self._made_by[x]
        if not layer or layer.operator not in operators or self._readers[x] > 1:
            return None
        if layer.options.get("fusedActivationFunction"):
            return None
        layer.output, self._made_by[y] = y, layer
        return layer

    def _activation(self, x: str, y: str, name: str) -> None:
        if layer := self._merged_into(x, y, (*WEIGHTED, "ADD", "MUL")):
            layer.options["fusedActivationFunction"] = ACTIVATIONS[name]
        else:
            self._add(Layer(name, [x], y))

    def _affine(self, x: str, y: str, scale: Any = 1.0, shift: Any = 0.0) -> None:
        if not (layer := self._merged_into(x, y, WEIGHTED)):
            if len(self.shapes[x]) != 4:
                raise NotImplementedError("its scaling of pooled features")
            ones = np.ones((self.shapes[x][3], 1, 1, 1))
            self._convolution(x, y, ones, np.zeros(len(ones)), {"group": len(ones)})
            layer = self.layers[-1]
        weight, bias = layer.constants
        scale = np.broadcast_to(scale, self.shapes[y][-1])  # which may give a grey image three channels
        along = [-1 if axis == layer.channel_axis else 1 for axis in range(weight.ndim)]
        layer.constants = [weight * scale.reshape(along), bias * scale + shift]
        if layer.operator == DEPTHWISE:
            layer.options["depthMultiplier"] = len(scale) // self.shapes[layer.inputs[0]][3]

    def _convolution(self, x: str, y: str, weight: np.ndarray, bias: np.ndarray, a: dict[str, Any]) -> None:
        channels = self.shapes[x][3]
        x, options = self._window(x, y, weight.shape[2:], a)
        options["dilationHFactor"], options["dilationWFactor"] = a.get("dilations", (1, 1))
        if a.get("group", 1) == channels == len(weight):
            self._add(Layer(DEPTHWISE, [x], y, [weight.transpose(1, 2, 3, 0), bias], options | {"depthMultiplier": 1}))
        else:
            self._add(Layer(CONV, [x], y, [weight.transpose(0, 2, 3, 1), bias], options))

    def _window(self, x: str, y: str, kernel: Any, a: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        """LiteRT's own padding leans to the bottom right. Where PyTorch's differs, it is a layer of its own."""
        sides, strides = np.array(self.shapes[x][1:3]), np.array(a.get("strides", (1, 1)))
        reach, pads = (
            (np.array(kernel) - 1) * a.get("dilations", (1, 1)) + 1,
            np.reshape(a.get("pads", [0] * 4), (2, 2)),
        )
        if tuple((sides + pads.sum(0) - reach) // strides + 1) != self.shapes[y][1:3]:
            raise NotImplementedError("its windows that overhang the image")
        options = {"strideH": int(strides[0]), "strideW": int(strides[1]), "padding": VALID}
        if not pads.any():
            return x, options
        if (pads == same_padding(sides, reach, strides)).all():
            return x, options | {"padding": SAME}
        padded = f"{y}/padded"
        self.shapes[padded] = (1, *map(int, sides + pads.sum(0)), self.shapes[x][3])
        self._add(Layer("PAD", [x], padded, [_arguments([(0, 0), *pads.T, (0, 0)])]))
        return padded, options

    def _by_channel(self, constant: np.ndarray, y: str) -> np.ndarray:
        if constant.size > 1 and (constant.size != self.shapes[y][-1] or constant.shape[1 - len(self.shapes[y])] == 1):
            raise NotImplementedError("its constants that vary across the image")
        return constant.ravel()

    def _same_channels(self, x: str, y: str) -> bool:
        """And `y` holds nothing but one value for each."""
        return self.shapes[x][-1] == self.shapes[y][-1] == np.prod(self.shapes[y]) and len(self.shapes[y]) in (2, 4)

    def _never_negative(self, x: str) -> bool:
        layer = self._made_by[x]
        return layer is not None and (layer.operator in ACTIVATIONS or "fusedActivationFunction" in layer.options)


def same_padding(sides: np.ndarray, reach: np.ndarray, strides: np.ndarray) -> np.ndarray:
    """Before and after, for height and width."""
    total = np.maximum((sides - 1) // strides * strides + reach - sides, 0)
    return np.stack([total // 2, total - total // 2])


def _channels_last(x: torch.Tensor) -> torch.Tensor:
    return x.permute(0, 2, 3, 1) if x.dim() == 4 else x


def _arguments(values: Any) -> np.ndarray:
    return np.array(values, np.int32)
