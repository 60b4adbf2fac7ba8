"""Anyone's .tflite file, with the labels and normalisation of its standard metadata."""

import math
import struct
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from robustc.files import file_hash
from robustc.models.formats.graph import Opened, check_input, only_output
from robustc.preprocessing import Normalisation
from robustc_export.targets.litert import Session, attached
from robustc_export.targets.litert_metadata import NAME, label_files, stated_normalisation
from robustc_export.targets.litert_reader import operator_name, read_litert

_CLOSING = {"SOFTMAX": "Softmax", "LOG_SOFTMAX": "LogSoftmax", "LOGISTIC": "Sigmoid"}
_RESHAPING = ("RESHAPE", "SQUEEZE", "QUANTIZE", "DEQUANTIZE")


def open_litert(path: Path, output: str | None) -> Opened:
    whole = Session(content := path.read_bytes(), path)  # which checks the file, before we read it
    check_input(shapes := [each["shape"].tolist() for each in whole.inputs], path)
    scores = whole.outputs[only_output([each["name"] for each in whole.outputs], output, path)]["index"]
    model, changed = schema.ModelT.InitFromPackedBuf(content), bytearray(content)
    logits, cut = _before_softmax(model, scores)
    outputs = schema.Model.GetRootAs(changed).Subgraphs(0).OutputsAsNumpy()  # a view of the bytes
    outputs[outputs == logits] = outputs[0]
    outputs[0] = logits
    session = Session(bytes(changed), path)
    buffers = [(each, model.buffers[each.buffer]) for each in model.subgraphs[0].tensors if each.shape is not None]
    weights = [tensor for tensor, buffer in buffers if buffer.size or buffer.data is not None]
    file = Opened(
        kind="LiteRT",
        runtime=session.name,
        shape=shapes[0],
        run=session.run,
        graph=lambda: read_litert(bytes(changed)),
        cut=cut,
        hashes=[file_hash(path)],
        parameters=sum(math.prod(each.shape.tolist()) for each in weights),
        rounds=any(each.type == schema.TensorType.INT8 for each in weights),
    )
    with suppress(StopIteration, struct.error, ValueError, TypeError, IndexError):  # it has none, or it is damaged
        stored = next(each for each in model.metadata or () if each.name == NAME.encode())
        file = _with_metadata(file, bytes(model.buffers[stored.buffer].data), content)
    (scale, zero), kind = session.inputs[0]["quantization"], session.inputs[0]["dtype"]
    if np.issubdtype(kind, np.integer):  # a photo's bytes are its levels, as MediaPipe feeds them
        black, step = (zero - np.iinfo(kind).min if scale else 0), scale or 1
        file = replace(file, normalisation=Normalisation((black / 255,), (1 / (255 * step),)))
    return file


def _before_softmax(model: Any, scores: int) -> tuple[int, str | None]:
    makers = {int(each.outputs[0]): each for each in model.subgraphs[0].operators}
    tensor = scores
    while (maker := makers.get(tensor)) and (kind := operator_name(model, maker)) in (*_RESHAPING, *_CLOSING):
        tensor = int(maker.inputs[0])
        if kind in _CLOSING:
            return tensor, _CLOSING[kind]
    return scores, None


def _with_metadata(file: Opened, metadata: bytes, content: bytes) -> Opened:
    for name in label_files(metadata)[:1]:
        file = replace(file, classes=attached(content, name).decode("utf-8-sig", "replace").splitlines())
    if (stated := stated_normalisation(metadata)) and len(stated[0]) == len(stated[1]) in (1, 3) and min(stated[1]) > 0:
        mean, std = (tuple(each / 255 for each in values) for values in stated)
        file = replace(file, normalisation=Normalisation(mean, std), states_normalisation=True)
    return file
