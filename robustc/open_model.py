"""The one way from a name, a path or a torch module to a Model."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from robustc.errors import InputError
from robustc.hardware import own_randomness, pick_device
from robustc.kinds import EXPORT, RUN, kind_of
from robustc.models.formats.checkpoint import open_checkpoint
from robustc.models.formats.module import open_module
from robustc.models.formats.run import open_student
from robustc.models.model import Model
from robustc.models.stated import NOTHING, Stated
from robustc.recipe.locate import absolute
from robustc.runs import open_run
from robustc_export.targets import SUFFIXES


def open_model(source: Any, stated: Stated = NOTHING, device: str = "auto") -> Model:
    """What the user has `stated` is not for robustc's own models, which state everything."""
    kind, where = kind_of(source), pick_device(device)
    with own_randomness(where):
        if kind == RUN:
            return open_student(open_run(source), where)
        if kind == EXPORT:
            from robustc_export.exported_file import open_exported  # onnx is slow to import

            return open_exported(absolute(source), device)
        return _as_stated(_open_other(source, stated, where), stated)


def _open_other(source: Any, stated: Stated, device: torch.device) -> Model:
    if isinstance(source, torch.nn.Module):
        return open_module(source, stated.output, device)
    path, suffix, output = absolute(source), Path(source).suffix.lower(), stated.output
    if suffix == ".onnx":
        from robustc.models.formats.onnx import open_onnx

        return open_onnx(path, output, device)
    if suffix not in (".tflite", ".xml"):
        return open_checkpoint(os.fspath(source), stated, device)
    from robustc.models.formats.graph import as_model

    SUFFIXES[suffix].check((), "cpu")  # that its runtime is installed
    if suffix == ".tflite":
        from robustc_export.imported.litert import open_litert

        return as_model(open_litert(path, output), path, output, device)
    from robustc_export.imported.openvino import open_openvino

    return as_model(open_openvino(path, output), path, output, device)


def _as_stated(model: Model, stated: Stated) -> Model:
    """The user's word stands, where the model can take it."""
    said, merged = stated.preprocessing, model.preprocessing
    if said.size and not model.fixed_size:
        merged = merged._replace(size=said.size, width=said.width)
    elif said.size and said.shape not in (merged.shape, (max(merged.shape),) * 2):
        sides = "x".join(map(str, dict.fromkeys(merged.shape)))
        raise InputError(f"{model.name} takes only {sides} px. Leave out --image-size.")
    if said.fit or said.crop:
        merged = merged._replace(fit=said.fit or merged.fit, crop=said.crop)
    bgr = merged.normalisation.bgr if said.normalisation.bgr is None else said.normalisation.bgr
    normalisation = (said if said.states_normalisation else merged).normalisation._replace(bgr=bgr)
    known = said.states_normalisation or merged.states_normalisation
    return replace(
        model,
        preprocessing=merged._replace(normalisation=normalisation, states_normalisation=known),
        classes=stated.classes or model.classes,
        sure_of_classes=bool(stated.classes),
        takes_arrays_as_given=model.takes_arrays_as_given and not (said.size or said.fit or said.crop),
    )
