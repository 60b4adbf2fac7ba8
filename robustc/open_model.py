"""The one way from a name, a path or a torch module to a Model."""

import os
from pathlib import Path
from typing import Any

import torch

from robustc.hardware import own_randomness, pick_device
from robustc.models.formats.checkpoint import open_checkpoint
from robustc.models.formats.module import open_module
from robustc.models.formats.run import open_student
from robustc.models.model import Model
from robustc.models.stated import NOTHING, Stated
from robustc.recipe.locate import absolute
from robustc.recipe.robust_weights import ROBUST
from robustc.recipe.schema import FOREIGN
from robustc.runs import Run, open_run
from robustc_export.description import CARD_KEY
from robustc_export.targets import SUFFIXES

RUN, EXPORT, OTHER = "run", "export", "other"
_IMPORTED = (".tflite", ".xml")
_WEIGHTS = ("config.json", "model.safetensors", "pytorch_model.bin")


def open_model(source: Any, stated: Stated = NOTHING, device: str = "auto") -> Model:
    """None is the newest run. What the user has `stated` is not for robustc's own models, which state everything."""
    kind, where = kind_of(source), pick_device(device)
    with own_randomness(where):
        if kind == RUN:
            return open_student(open_run(source), where)
        if kind == EXPORT:
            from robustc_export.exported_file import open_exported  # onnx is slow to import

            return open_exported(absolute(source), device)
        if isinstance(source, torch.nn.Module):
            return stated.over(open_module(source, stated.output, where))
        if Path(source).suffix.lower() == ".onnx":
            from robustc.models.formats.onnx import open_onnx

            return stated.over(open_onnx(absolute(source), stated.output, where))
        if Path(source).suffix.lower() in _IMPORTED:
            return stated.over(_open_imported(absolute(source), stated.output, where))
        return stated.over(open_checkpoint(os.fspath(source), stated, where))


def _open_imported(path: Path, output: str | None, device: torch.device) -> Model:
    from robustc_export.imported.model import as_model

    SUFFIXES[suffix := path.suffix.lower()].check((), "cpu")  # that its runtime is installed
    if suffix == ".tflite":
        from robustc_export.imported.litert import open_litert

        return as_model(open_litert(path, output), path, output, device)
    from robustc_export.imported.openvino import open_openvino

    return as_model(open_openvino(path, output), path, output, device)


def kind_of(source: Any) -> str:
    """A run, a file that robustc exported, or any other. What is not there is a run, and is refused as one."""
    if source is None or isinstance(source, torch.nn.Module):
        return RUN if source is None else OTHER
    path = absolute(source)
    if path.is_dir():
        return OTHER if not Run(path).started and any((path / name).exists() for name in _WEIGHTS) else RUN
    if (suffix := Path(source).suffix.lower()) == ".onnx" and path.exists():
        from robustc.networks.onnx_network import read_onnx

        return EXPORT if any(each.key == CARD_KEY for each in read_onnx(path, whole=False).metadata_props) else OTHER
    if suffix in _IMPORTED and path.exists():
        return EXPORT if SUFFIXES[suffix].describe(path).metadata else OTHER
    if suffix in SUFFIXES:
        return EXPORT
    return OTHER if path.exists() or os.fspath(source).lower().startswith((*FOREIGN, ROBUST)) else RUN
