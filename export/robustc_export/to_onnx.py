"""The student as one ONNX file for any batch size, with its preprocessing inside and its description attached."""

import copy
import json

import onnx
import torch
from torch import Tensor, nn

from robustc.console import working
from robustc.errors import RobustcError, first_line
from robustc.manifest import Manifest, ModelCard
from robustc.networks.classifier import Classifier, Output
from robustc.networks.onnx_graph import OPSET
from robustc.preprocessing import Preprocessing
from robustc.recipe.schema import NAMED_SOURCES
from robustc_export.description import CARD_KEY, INPUT, OUTPUT, THRESHOLD_KEY, preprocessing_metadata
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


def metadata(manifest: Manifest, precision: str) -> dict[str, str]:
    card = ModelCard(**{name: getattr(manifest, name) for name in ModelCard.model_fields})
    if card.data.source not in NAMED_SOURCES:  # a file that ships holds no local path
        card.data = card.data.model_copy(update={"source": ""})
    spec = manifest.model
    return {
        "classes": json.dumps(manifest.classes),
        **preprocessing_metadata(Preprocessing.of(manifest)),
        "input": f"float32, NCHW, {'RGB' if spec.channels == 3 else 'grey'}, pixel values divided by 255",
        "threat": manifest.threat.model_dump_json(),
        "weights_sha256": manifest.weights_sha256 or "",
        "precision": precision,
        THRESHOLD_KEY: json.dumps(manifest.abstention and manifest.abstention.threshold),
        CARD_KEY: card.model_dump_json(),
    }
