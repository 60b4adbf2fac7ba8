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
from robustc.errors import InputError, first_line
from robustc.files import content_key, file_hash
from robustc.manifest import ThreatRecord
from robustc.models.model import Model
from robustc.networks.onnx_graph import TorchGraph, tolerance
from robustc.networks.onnx_network import NOT_REBUILT, OnnxNetwork
from robustc.onnx_runtime import CPU, import_onnxruntime, session_options
from robustc.preprocessing import Normalisation, Preprocessing
from robustc.report.records import Origin, Size
from robustc.speed.fixed_conv import FixedConv2d

_LABEL_KEYS = ("classes", "labels", "class_names", "names", "id2label")


def open_onnx(path: Path, output: str | None, device: torch.device) -> Model:
    network, ort = OnnxNetwork(path, output), import_onnxruntime()
    try:
        logits = _in_onnx_runtime(network)
    except Exception as error:  # its exception classes share no narrower base
        raise InputError(f"ONNX Runtime cannot load {path} ({first_line(error)}). Export it again.") from None
    if network.batch and network.sides:
        with suppress(Exception):  # the file is then run as it is, a few images at a time
            network, logits = _in_larger_batches(network, logits)

    def differentiable(graph: TorchGraph) -> Logits:
        return lambda x: network.apply(lambda part: [graph(part)], x)[0]

    model = Model(
        logits=logits,
        gradients=None,
        query=logits,
        identity=content_key([network.sha256, output]),
        device=device,
        classes=_labels(network.metadata) or [],
        preprocessing=_preprocessing(network),
        name=str(path),
        title=path.name,
        size=Size(arch="ONNX", width=1, parameters=network.parameters, macs=0),
        runtime=f"onnxruntime {ort.__version__}, CPU",
        origin=Origin(role="model", name=path.name, licence=network.metadata.get("license"), sha256=file_hash(path)),
        assumed=[f"The file ends in {network.cut}, so the attacks follow the logits before it."] * bool(network.cut),
        tolerance=tolerance(network.model),
        gives_logits=network.cut is not None,
        fixed_size=network.sides is not None,
    )
    with suppress(KeyError, ValueError):
        model = replace(model, threat=ThreatRecord.model_validate_json(network.metadata["threat"]))
    try:
        plain, quick = (differentiable(network.rebuilt(device, fixed)) for fixed in (None, FixedConv2d))
    except NOT_REBUILT as error:
        return replace(model, why_no_gradients=f"robustc cannot differentiate {first_line(error)}")
    return replace(model, plain=plain, gradients=quick, gradients_from="its graph in PyTorch")


def _in_onnx_runtime(network: OnnxNetwork) -> Logits:
    session = import_onnxruntime().InferenceSession(network.model.SerializeToString(), session_options(True), [CPU])

    def ask(x: Tensor) -> list[Tensor]:
        pixels = x.round().clamp(0, 255) if network.dtype == np.uint8 else x
        feed = {network.input: np.ascontiguousarray(pixels.detach().cpu().numpy(), network.dtype)}
        return [torch.from_numpy(session.run(None, feed)[0]).to(x.device, torch.float32)]

    return lambda x: network.apply(ask, x)[0]


def _in_larger_batches(network: OnnxNetwork, logits: Logits) -> tuple[OnnxNetwork, Logits]:
    """Raises unless the answers are the same. The images differ in range, which shows any step that mixes them."""
    assert network.batch and network.sides
    shape, freed = (network.batch + 2, network.channels, *network.sides), network.for_any_batch()
    x = torch.rand(shape, generator=torch.Generator().manual_seed(0)) * torch.logspace(-1, 2, shape[0]).view(
        -1, 1, 1, 1
    )
    theirs = _in_onnx_runtime(freed)
    torch.testing.assert_close(theirs(x), logits(x), rtol=1e-4, atol=1e-5)
    return freed, theirs


def _preprocessing(network: OnnxNetwork) -> Preprocessing:
    (height, width), bgr = network.sides or (0, 0), network.bgr
    black, white = (0, 255) if network.dtype == np.uint8 else network.pixel_range or (0, 1)
    # A stated range is only likely, since many such files want a mean subtracted too.
    normalisation, known = (
        Normalisation((-black / (white - black),), (1 / (white - black),), bgr),
        network.dtype == np.uint8,
    )
    with suppress(TypeError, ValueError):
        mean, std = (
            tuple(map(float, _literal(network.metadata.get(key))))[:: -1 if bgr else 1] for key in ("mean", "std")
        )
        if not known and len(mean) == len(std) in (1, network.channels) and min(std) > 0 and max(mean + std) <= 2:
            normalisation, known = Normalisation(mean, std, bgr), True
    return Preprocessing(
        size=height,
        width=width or None,
        channels=network.channels,
        fit="squash" if height != width else None,
        profiles=False,
        normalisation=normalisation,
        states_normalisation=bool(known),
    )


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
