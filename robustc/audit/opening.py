"""Telling what kind of model a name or an object is, and opening it."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from robustc.audit.adapter import Adapter
from robustc.audit.foreign import Foreign
from robustc.audit.hints import Hints
from robustc.audit.modules import open_module
from robustc.audit.networks import open_named_network
from robustc.errors import InputError
from robustc.evaluation.report import Origin
from robustc.hardware import own_randomness
from robustc.models.store import load_student
from robustc.recipe.locate import absolute
from robustc.recipe.robust_weights import ROBUST
from robustc.recipe.schema import FOREIGN
from robustc.runs import Run, open_run
from robustc_export.description import CARD_KEY
from robustc_export.targets import SUFFIXES

RUN, EXPORT, OTHER = "run", "export", "other"
_WEIGHTS = ("config.json", "model.safetensors", "pytorch_model.bin")


def kind_of(model: Any) -> str:
    """A run, a file that robustc exported, or any other. What is not there is a run, and is refused as one."""
    if model is None or isinstance(model, torch.nn.Module):
        return RUN if model is None else OTHER
    path = absolute(model)
    if path.is_dir():
        return OTHER if not Run(path).started and any((path / name).exists() for name in _WEIGHTS) else RUN
    if (suffix := Path(model).suffix.lower()) == ".onnx" and path.exists():
        from robustc.models.onnx_network import read_onnx

        return EXPORT if any(each.key == CARD_KEY for each in read_onnx(path, whole=False).metadata_props) else OTHER
    if suffix in SUFFIXES:
        return EXPORT
    return OTHER if path.exists() or os.fspath(model).lower().startswith((*FOREIGN, ROBUST)) else RUN


def open_model(model: Any, hints: Hints, device: torch.device, batch_size: int | None = None) -> Adapter:
    """Of any kind. The hints are not for robustc's own, which state everything."""
    kind = kind_of(model)
    hints = hints if kind == OTHER else Hints()
    with own_randomness(device):
        return Adapter(_foreign(model, kind, hints, device), hints, device, batch_size)


def _foreign(model: Any, kind: str, hints: Hints, device: torch.device) -> Foreign:
    if isinstance(model, torch.nn.Module):
        return open_module(model, device)
    if kind == RUN:
        run = open_run(model)
        sha256 = run.manifest().weights_sha256
        origin = Origin(role="model", name=run.path.name, sha256=sha256)
        student = open_module(load_student(run).to(device).requires_grad_(False), device)
        return replace(student, name=str(run.path), origin=origin, identity=str(sha256), in_memory=False)
    if Path(model).suffix.lower() == ".onnx":
        from robustc.audit.onnx_files import open_onnx

        return open_onnx(absolute(model), device)
    if kind == EXPORT:
        raise InputError(
            f"{model} can be evaluated, but not set beside another model. Give its run, or its .onnx file."
        )
    return open_named_network(os.fspath(model), hints, device)
