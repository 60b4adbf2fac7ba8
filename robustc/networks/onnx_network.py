"""Anyone's ONNX classifier: what its input is, where its logits are, and the same network as a backbone."""

import copy
import hashlib
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import onnx
import torch
from torch import Tensor, nn

from robustc.errors import InputError, some_of
from robustc.networks.classifier import Output
from robustc.networks.onnx_graph import OPSET, TorchGraph
from robustc.onnx_runtime import read_onnx

_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE)
_RESHAPING = ("Identity", "Cast", "Reshape", "Flatten", "Squeeze")
_RANGES = {
    "nominalrange_0_255": (0, 255),
    "nominalrange_16_235": (16, 235),
    "normalized_0_1": (0, 1),
    "normalized_1_1": (-1, 1),
}
_MOST_BYTES = 2**31 - 1  # protobuf's limit
NOT_REBUILT = (
    NotImplementedError,
    RuntimeError,
    TypeError,
    ValueError,
    LookupError,
    onnx.version_converter.ConvertError,
)


class Layout(NamedTuple):
    """Of a file's input. None is any length."""

    batch: int | None
    channels: int | None
    height: int | None
    width: int | None
    channels_last: bool

    @classmethod
    def of(cls, shape: Sequence[int | None]) -> "Layout":
        last = shape[1] not in (1, 3) and shape[3] in (1, 3)
        return cls._make([*(shape[axis] for axis in ((0, 3, 1, 2) if last else range(4))), last])

    def apply(self, run: Callable[[Tensor], list[Tensor]], x: Tensor) -> list[Tensor]:
        """`run`, which takes the file's own layout and batch size, on any number of images in NCHW."""
        count, size = len(x), self.batch or len(x)
        x = x.permute(0, 2, 3, 1) if self.channels_last else x
        x = torch.cat([x, x[:1].expand(-count % size, -1, -1, -1)]) if count % size else x
        parts = [[each.reshape(size, -1) for each in run(part)] for part in x.split(size)]
        return [torch.cat(each)[:count] for each in zip(*parts, strict=True)]


class OnnxNetwork:
    """`model` ends in its logits: a closing softmax is cut off, since it rounds away what an attack follows."""

    def __init__(self, path: Path, output: str | None = None) -> None:
        self.model = read_onnx(path)
        graph = self.model.graph
        if sum(len(tensor.raw_data) for tensor in graph.initializer) > _MOST_BYTES:
            raise InputError(f"{path} has over 2 GB of weights. Give the model as a checkpoint or a module.")
        self.sha256 = hashlib.sha256(self.model.SerializeToString()).hexdigest()  # with weights that lie beside it
        self.metadata = {each.key: each.value for each in self.model.metadata_props}
        self.parameters = sum(math.prod(tensor.dims) for tensor in graph.initializer)
        # The ONNX standard's own keys, whose case does not matter.
        stated = {key.lower(): value.lower() for key, value in self.metadata.items()}
        self.bgr = {"bgr": True, "rgb": False}.get(stated.get("image.bitmappixelformat", "")[:3])
        self.pixel_range = _RANGES.get(stated.get("image.nominalpixelrange", ""))
        self._read_input(path)
        self._makers = {name: node for node in graph.node for name in node.output}
        logits = self._logits(path, output)
        del graph.output[:]
        graph.output.add().name = logits

    def _read_input(self, path: Path) -> None:
        stored = {tensor.name for tensor in self.model.graph.initializer}
        inputs = [each for each in self.model.graph.input if each.name not in stored]
        if len(inputs) != 1:
            raise InputError(f"{path} takes {some_of([each.name for each in inputs])}. Export it with one image input.")
        self.input, kind = inputs[0].name, inputs[0].type.tensor_type
        shape = [each.dim_value if each.dim_value > 0 else None for each in kind.shape.dim]
        if len(shape) != 4 or kind.elem_type not in (*_FLOATS, onnx.TensorProto.UINT8):
            given = f"{onnx.TensorProto.DataType.Name(kind.elem_type).lower()} {shape}"
            raise InputError(f"{path} takes {given}. Export it to take a batch of images, as floats or uint8.")
        self.dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
        self.shape = shape
        if Layout.of(shape).channels not in (1, 3, None):
            raise InputError(f"{path} takes {shape}, and robustc reads images of 1 or 3 channels. Give another model.")

    def _logits(self, path: Path, wanted: str | None) -> str:
        """The output with a score for each class, or what its softmax or sigmoid is made from."""
        outputs = [each for each in self.model.graph.output if each.type.tensor_type.elem_type in _FLOATS]
        if wanted and not (outputs := [each for each in outputs if each.name == wanted]):
            names = some_of([each.name for each in self.model.graph.output])
            raise InputError(f"{path} gives no scores called '{wanted}'. Give --output one of: {names}.")
        outputs = [each for each in outputs if "aux" not in each.name.lower()] or outputs
        scores = [each for each in outputs if any(word in each.name.lower() for word in ("logit", "prob", "score"))]
        first, *others = scores or outputs or self.model.graph.output
        name, self.cut = self._before_softmax(first.name)
        if not outputs and not self.cut:
            raise InputError(f"{path} gives no scores. Export it to give logits or probabilities.")
        for other in (each for each in others if outputs and _width(each) == _width(first)):
            if self._made_by(self._before_softmax(other.name)[0]) is not self._made_by(name):
                raise InputError(
                    f"{path} gives both '{first.name}' and '{other.name}', and either could hold the classes' scores. "
                    "Say which with --output. A teacher must have only one."
                )
        return name

    def _before_softmax(self, name: str) -> tuple[str, str | None]:
        """And the closing operator that is cut off, if there is one."""
        last = self._made_by(name)
        if last is None or last.op_type not in ("Softmax", "LogSoftmax", "Sigmoid", "ArgMax"):
            return name, None
        maker = self._made_by(name := last.input[0])
        return maker.input[0] if maker is not None and maker.op_type == "Softmax" else name, last.op_type

    def _made_by(self, name: str) -> onnx.NodeProto | None:
        while (node := self._makers.get(name)) is not None and node.op_type in _RESHAPING:
            name = node.input[0]
        return node

    def for_any_batch(self) -> "OnnxNetwork":
        """A guess at the same network without its fixed batch size. It may fail, or give other answers."""
        freed = copy.deepcopy(self)
        freed.shape[0], graph = None, freed.model.graph
        del graph.value_info[:]
        next(each for each in graph.input if each.name == self.input).type.tensor_type.shape.dim[0].dim_param = "batch"
        stored = {tensor.name: tensor for tensor in graph.initializer}
        stored |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
        for node in (each for each in graph.node if each.op_type == "Reshape" and each.input[-1] in stored):
            shape = onnx.numpy_helper.to_array(tensor := stored[node.input[-1]]).copy()
            if shape[:1].tolist() in (self.shape[:1], [0]):
                shape[0] = 0  # which, without `allowzero`, copies the input's
                tensor.CopyFrom(onnx.numpy_helper.from_array(shape, tensor.name))
                del node.attribute[:]
        return freed

    def with_features(self) -> onnx.ModelProto:
        """It gives the logits, and the features that the last layer reads. Raises one of NOT_REBUILT."""
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        logits = model.graph.output[0].name
        last = self._made_by(logits)
        last = self._made_by(last.input[0]) if last is not None and last.op_type == "Add" else last
        features = last.input[0] if last is not None and last.op_type in ("Gemm", "MatMul") else logits
        if min(each.version for each in model.opset_import if each.domain in ("", "ai.onnx")) < OPSET:
            model = onnx.version_converter.convert_version(model, OPSET)
        model.graph.output.add().name = features
        return model


def _width(output: onnx.ValueInfoProto) -> list[int]:
    return [each.dim_value for each in output.type.tensor_type.shape.dim[1:]]


class OnnxBackbone(nn.Module):
    """For a teacher. `rows` are the outputs that it keeps."""

    def __init__(self, path: Path, class_count: int) -> None:
        super().__init__()
        network = OnnxNetwork(path)
        graph, self.rows = TorchGraph(network.with_features(), torch.device("cpu")), list(range(class_count))
        floats = {name: value for name, value in graph.constants.items() if value.is_floating_point()}
        self.weights = nn.ParameterList(nn.Parameter(value, requires_grad=False) for value in floats.values())
        # A function is not copied with the module, and so neither is the graph.
        self._run = lambda x, weights: Layout.of(network.shape).apply(
            lambda part: graph.outputs(part, dict(zip(floats, weights, strict=True))), x.flip(1) if network.bgr else x
        )

    def forward(self, x: Tensor) -> Output:
        logits, features = self._run(x, list(self.weights))
        return Output(features, with_two_classes(logits)[:, self.rows])


def with_two_classes(logits: Tensor) -> Tensor:
    """One logit, as binary cross-entropy trains it, is the second class's against the first's."""
    return torch.cat([torch.zeros_like(logits), logits], 1) if logits.shape[1] == 1 else logits
