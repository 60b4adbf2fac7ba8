"""`robustc bench students`: each candidate's files, written and timed before any training."""

import json
import statistics
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from robustc.console import progress, warn
from robustc.errors import InputError
from robustc.hardware import describe
from robustc.networks.build import build, specify
from robustc.networks.classifier import Classifier
from robustc.onnx_runtime import import_onnxruntime
from robustc.preprocessing import Preprocessing
from robustc.recipe.load import on_noise
from robustc_export.description import preprocessing_metadata
from robustc_export.int8 import quantise
from robustc_export.targets import TARGETS
from robustc_export.targets.base import PRECISIONS, Int8, Source, Target
from robustc_export.timing import times_of
from robustc_export.to_onnx import to_onnx

_ON_A_CPU, _CLASSES = ("onnx", "openvino", "litert"), 10


def bench_students(archs: Sequence[str], image_size: int, input_size: int | None, width: float) -> dict[str, Any]:
    import_onnxruntime()
    students = {arch: untrained(arch, image_size, input_size, width) for arch in archs}
    pixels = np.random.default_rng(0).random((2, 3, image_size, image_size), np.float32)
    rows = []
    with tempfile.TemporaryDirectory() as folder, progress("Writing and timing files", len(students)) as advance:
        for arch, student in students.items():
            files = list(files_of(arch, student, pixels, Path(folder)))
            runtimes = [target.open(path, "cpu") for target, path in files]
            for (target, path), runtime, times in zip(files, runtimes, times_of(runtimes, pixels, 1), strict=True):
                row = {"arch": arch, "precision": runtime.description.precision, "runtime": runtime.name}
                rows.append(row | {"bytes": target.size(path), "latency_ms": round(1000 * statistics.median(times), 4)})
            advance(1)
    return {"image_size": image_size, "device": describe(torch.device("cpu")), "students": rows}


@torch.no_grad()
def untrained(arch: str, image_size: int, input_size: int | None, width: float) -> Classifier:
    shape = on_noise({"arch": arch, "input_size": input_size, "width": width}, image_size).student
    if shape.arch.startswith("hf:"):
        raise InputError(f"{arch} would have to be downloaded. Give the same network as timm/NAME.")
    sizes: dict[str, Any] = {"class_count": _CLASSES, "channels": 3, "image_size": image_size}
    model = build(specify(shape.arch, shape, **sizes, statistics=([0.5] * 3, [0.25] * 3)))
    for parameter in model.parameters():  # converters store equal tensors once, and drop those that are zero
        parameter.add_(torch.randn_like(parameter), alpha=0.02)
    for norm in (module for module in model.modules() if isinstance(module, nn.BatchNorm2d)):
        norm.momentum = 1.0
    model.train()(torch.rand_like(model.blank_images(4)))
    return model.eval()


def files_of(
    arch: str, student: Classifier, pixels: np.ndarray, folder: Path, precisions: Sequence[str] = PRECISIONS
) -> Iterator[tuple[Target, Path]]:
    graph = to_onnx(student)
    int8 = Int8(pixels, (), False, quantise(graph, pixels))
    about = preprocessing_metadata(Preprocessing(student.image_size, 3)) | {
        "classes": json.dumps(list(map(str, range(_CLASSES))))
    }
    for target in (TARGETS[name] for name in _ON_A_CPU):
        try:
            target.check(PRECISIONS, "cpu")
            target.check_graph(graph)
        except InputError as error:
            warn(f"{arch}: {error}")
            continue
        for precision in precisions:
            own = to_onnx(student, half=True) if precision == "fp16" and not target.halves_itself else graph
            path, carried = folder / target.file_name(precision), about | {"precision": precision}
            target.write(Source(precision, own, carried, int8 if precision == "int8" else None), path)
            yield target, path
