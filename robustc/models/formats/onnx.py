"""Anyone's ONNX file. Its metadata may state its classes, normalisation and threat."""

import ast
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from robustc.errors import InputError, first_line
from robustc.files import file_hash
from robustc.manifest import ThreatRecord
from robustc.models.formats.graph import Opened, as_model, unlike_batches
from robustc.models.model import Model
from robustc.networks.onnx_network import Layout, OnnxNetwork
from robustc.onnx_runtime import CPU, import_onnxruntime, session_options
from robustc.preprocessing import Normalisation

_LABEL_KEYS = ("classes", "labels", "class_names", "names", "id2label")


def open_onnx(path: Path, output: str | None, device: torch.device) -> Model:
    network, ort = OnnxNetwork(path, output), import_onnxruntime()
    try:
        run = _in_onnx_runtime(network)
    except Exception as error:  # its exception classes share no narrower base
        raise InputError(f"ONNX Runtime cannot load {path} ({first_line(error)}). Export it again.") from None
    if all(network.shape):
        with suppress(Exception):  # the file is then run as it is, a few images at a time
            x, in_one_go = unlike_batches(network.shape), _in_onnx_runtime(freed := network.for_any_batch())
            together, apart = in_one_go(x.flatten(0, 1).numpy()), np.array([run(part) for part in x.numpy()])
            np.testing.assert_allclose(together.ravel(), apart.ravel(), rtol=1e-4, atol=1e-5, equal_nan=False)
            network, run = freed, in_one_go
    normalisation, known = _normalisation(network)
    file = Opened(
        kind="ONNX",
        runtime=f"onnxruntime {ort.__version__}, CPU",
        shape=network.shape,
        run=run,
        graph=network.with_features,
        cut=network.cut,
        parameters=network.parameters,
        hashes=[file_hash(path), network.sha256],
        licence=network.metadata.get("license"),
        classes=_labels(network.metadata) or [],
        normalisation=normalisation,
        states_normalisation=known,
    )
    model = as_model(file, path, output, device)
    with suppress(KeyError, ValueError):
        return replace(model, threat=ThreatRecord.model_validate_json(network.metadata["threat"]))
    return model


def _in_onnx_runtime(network: OnnxNetwork) -> Callable[[np.ndarray], np.ndarray]:
    session = import_onnxruntime().InferenceSession(network.model.SerializeToString(), session_options(True), [CPU])

    def run(x: np.ndarray) -> np.ndarray:
        pixels = x.round().clip(0, 255) if network.dtype == np.uint8 else x
        return session.run(None, {network.input: pixels.astype(network.dtype, copy=False)})[0]

    return run


def _normalisation(network: OnnxNetwork) -> tuple[Normalisation, bool]:
    """And whether it is known. A stated range is only likely, since many such files want a mean subtracted too."""
    bgr, channels = network.bgr, Layout.of(network.shape).channels or 3
    if network.dtype == np.uint8:
        return Normalisation((0.0,), (1 / 255,), bgr), True
    with suppress(TypeError, ValueError):
        mean, std = (
            tuple(map(float, _literal(network.metadata.get(key))))[:: -1 if bgr else 1] for key in ("mean", "std")
        )
        if len(mean) == len(std) in (1, channels) and min(std) > 0 and max(mean + std) <= 2:
            return Normalisation(mean, std, bgr), True
    black, white = network.pixel_range or (0, 1)
    return Normalisation((-black / (white - black),), (1 / (white - black),), bgr), False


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
