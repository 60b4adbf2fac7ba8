"""Anyone's OpenVINO model: an .xml file, with its weights in a .bin file beside it."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from robustc.files import file_hash
from robustc.models.formats.graph import Opened, check_input, only_output
from robustc.preprocessing import Normalisation
from robustc_export.targets.openvino import OpenVino, import_openvino, new_request, read_model, runtime_name
from robustc_export.targets.openvino_reader import read_openvino

_CLOSING, _RESHAPING = ("Softmax", "LogSoftmax", "Sigmoid"), ("Reshape", "Squeeze", "Convert", "FakeQuantize")


def open_openvino(path: Path, output: str | None) -> Opened:
    whole = read_model(path)
    check_input(shapes := [_shape(each) for each in whole.inputs], path)
    names = [min(each.get_names(), default=str(place)) for place, each in enumerate(whole.outputs)]
    logits, cut = _before_softmax(whole.get_results()[only_output(names, output, path)].input_value(0))
    model = import_openvino().Model([logits], whole.get_parameters())
    request, kind = new_request(model, path), model.input().get_element_type().to_dtype()
    # In integers, its input is a photo's bytes, less 128 if they are signed.
    in_bytes, black = np.issubdtype(kind, np.integer), -128 if kind == np.int8 else 0

    def run(images: np.ndarray) -> np.ndarray:
        return request.infer((images.round().clip(black, black + 255) if in_bytes else images).astype(kind))[0]

    constants = [each for each in model.get_ops() if each.get_type_name() == "Constant"]
    labelled = whole.has_rt_info(place := ["model_info", "labels"])  # as OpenVINO's Model API stores them
    return Opened(
        kind="OpenVINO",
        runtime=runtime_name(),
        shape=shapes[0],
        run=run,
        graph=lambda: read_openvino(model),
        cut=cut,
        hashes=[file_hash(part) for part in OpenVino().parts(path)],
        parameters=sum(math.prod(each.shape) for each in constants),
        rounds=any(each.get_type_name() == "FakeQuantize" for each in model.get_ops()),
        classes=whole.get_rt_info(place).astype(str).split() if labelled else [],
        normalisation=Normalisation((-black / 255,), (1 / 255,)) if in_bytes else Normalisation(),
        states_normalisation=in_bytes,
    )


def _shape(port: Any) -> list[int | None]:
    shape = port.get_partial_shape()
    return [each.get_length() if each.is_static else None for each in shape] if shape.rank.is_static else []


def _before_softmax(scores: Any) -> tuple[Any, str | None]:
    tensor = scores
    while (kind := tensor.get_node().get_type_name()) in (*_RESHAPING, *_CLOSING):
        tensor = tensor.get_node().input_value(0)
        if kind in _CLOSING:
            return tensor, kind
    return scores, None
