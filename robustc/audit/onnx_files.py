"""Anyone's ONNX file. ONNX Runtime gives every answer, and its graph in PyTorch the gradients."""

import ast
import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from robustc.attacks.search import Logits
from robustc.audit.foreign import Foreign, Preprocessing
from robustc.errors import InputError, first_line
from robustc.evaluation.report import Origin
from robustc.files import file_hash
from robustc.manifest import ThreatRecord
from robustc.models.onnx_graph import TorchGraph
from robustc.models.onnx_network import NOT_REBUILT, OnnxNetwork
from robustc.speed.fixed_conv import FixedConv2d
from robustc_export.description import Description
from robustc_export.targets.onnx import CPU, import_onnxruntime, session_options

_LABEL_KEYS = ("classes", "labels", "class_names", "names", "id2label")


def open_onnx(path: Path, device: torch.device) -> Foreign:
    network, ort = OnnxNetwork(path), import_onnxruntime()
    try:
        session = ort.InferenceSession(network.model.SerializeToString(), session_options(True), [CPU])
    except Exception as error:  # its exception classes share no narrower base
        raise InputError(f"ONNX Runtime cannot load {path} ({first_line(error)}). Export it again.") from None

    def ask(x: Tensor) -> list[Tensor]:
        pixels = x.round().clamp(0, 255) if network.dtype == np.uint8 else x
        feed = {network.input: np.ascontiguousarray(pixels.detach().cpu().numpy(), network.dtype)}
        return [torch.from_numpy(session.run(None, feed)[0]).to(x.device, torch.float32)]

    def differentiable(graph: TorchGraph) -> Logits:
        return lambda x: network.apply(lambda part: [graph(part)], x)[0]

    foreign = Foreign(
        name=str(path),
        arch="ONNX",
        origin=Origin(role="model", name=path.name, licence=network.metadata.get("license"), sha256=file_hash(path)),
        identity=network.sha256,
        parameters=network.parameters,
        run=lambda x: network.apply(ask, x)[0],
        plain=None,
        preprocessing=_preprocessing(network, path),
        labels=_labels(network.metadata),
        gives_logits=network.cut is not None,
        runtime=f"onnxruntime {ort.__version__}, CPU",
        notes=[f"The file ends in {network.cut}, so the attacks follow the logits before it."] * bool(network.cut),
    )
    with suppress(KeyError, ValueError):
        foreign = replace(foreign, threat=ThreatRecord.model_validate_json(network.metadata["threat"]))
    try:
        plain, quick = (differentiable(network.rebuilt(device, fixed)) for fixed in (None, FixedConv2d))
    except NOT_REBUILT as error:
        return replace(foreign, why_no_gradients=f"robustc cannot differentiate {first_line(error)}")
    return replace(foreign, plain=plain, quick=quick)


def _preprocessing(network: OnnxNetwork, path: Path) -> Preprocessing:
    found = Preprocessing(size=network.sides and max(network.sides), sides=network.sides, channels=network.channels)
    if found.oblong:
        found = replace(found, fit="squash")
    with suppress(InputError):  # one of robustc's own
        reading = Description.read(network.metadata, path).reading
        found = replace(found, fit=reading.fit, profiles=reading.profiles, white_level=reading.white_level)
        return replace(found, mean=[0.0], std=[1.0], states_normalisation=True)
    if network.dtype == np.uint8:
        return replace(found, mean=[0.0], std=[1 / 255], states_normalisation=True)
    with suppress(TypeError, ValueError):
        mean, std = ([float(each) for each in _literal(network.metadata.get(key))] for key in ("mean", "std"))
        if len(mean) == len(std) and len(mean) in (1, network.channels) and min(std) > 0 and max(mean + std) <= 2:
            order = -1 if network.bgr else 1
            return replace(found, mean=mean[::order], std=std[::order], states_normalisation=True)
    if network.pixel_range:  # only likely, since many files that state a range want a mean subtracted too
        black, white = network.pixel_range
        return replace(found, mean=[-black / (white - black)], std=[1 / (white - black)])
    return found


def _labels(metadata: dict[str, str]) -> list[str] | None:
    for names in (_literal(metadata.get(key)) for key in _LABEL_KEYS):
        if isinstance(names, dict):
            names = [names.get(row, names.get(str(row), "")) for row in range(len(names))]
        if isinstance(names, list | tuple):
            return [str(name) for name in names]
    return None


def _literal(text: str | None) -> Any:
    """JSON, or a Python literal, as Ultralytics writes. Neither runs code."""
    with suppress(ValueError, TypeError):
        return json.loads(text or "")
    with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return ast.literal_eval(text or "")
    return None
