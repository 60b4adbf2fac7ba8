"""The student as one ONNX file for any batch size, with its preprocessing inside."""

import copy

import onnx
import torch
from torch import Tensor, nn

from robustc.console import working
from robustc.errors import RobustcError, first_line
from robustc.networks.classifier import Classifier, Output
from robustc.networks.onnx_graph import OPSET
from robustc_export.description import INPUT, OUTPUT
from robustc_export.quiet import quietly


class _InHalf(nn.Module):
    """The backbone in fp16. Normalisation before it, and the file's input and output, stay fp32."""

    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        self.half_backbone = backbone.half()

    def forward(self, x: Tensor) -> Output:
        return self.half_backbone(x.half())


def to_onnx(student: Classifier, half: bool = False) -> onnx.ModelProto:
    model = copy.deepcopy(student).cpu().eval()
    if half:
        model.backbone = _InHalf(model.backbone)
    try:
        with working("Tracing the network"), quietly():
            program = torch.onnx.export(
                model,
                (model.blank_images(2),),  # an example batch of 1 would fix the batch size
                input_names=[INPUT],
                output_names=[OUTPUT],
                dynamic_shapes=({0: "batch"},),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = first_line(error.__cause__ or error)
        raise RobustcError(
            f"PyTorch cannot export {student.spec.arch} to ONNX ({cause}). Choose another student."
        ) from None
    assert program is not None
    proto = program.model_proto
    # The exporter notes local source paths on every node.
    graph = proto.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    return proto
