"""Runs' weights on disk, always as safetensors."""

from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from robustc.errors import InputError
from robustc.files import file_hash, write_bytes
from robustc.manifest import ModelSpec, TeacherRecord
from robustc.networks.build import build
from robustc.networks.classifier import Classifier
from robustc.networks.pretrained import CARD_KEY, Pretrained
from robustc.networks.sureness import Sureness
from robustc.runs import Run


def snapshot(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copies on the CPU, contiguous because safetensors refuses channels_last."""
    return {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }


def save_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    """`tensors` are a `snapshot`."""
    # Written by us, since save_file hides a full disk inside its own error type.
    write_bytes(path, safetensors.torch.save(dict(tensors), metadata))


def save_student(run: Run, tensors: Mapping[str, Tensor]) -> None:
    """The file describes its network, so that a copy of it alone can serve as `weights`."""
    save_tensors(run.weights_file, tensors, {CARD_KEY: run.manifest().model_dump_json(include={"model", "classes"})})


def load_student(run: Run) -> Classifier:
    manifest = run.manifest()
    _check_unchanged(run.weights_file, manifest.weights_sha256)
    model = ready_to_load(manifest.model)
    try:
        model.load_state_dict(safetensors.torch.load_file(run.weights_file))
    except (RuntimeError, safetensors.SafetensorError):
        raise InputError(
            f"{run.weights_file} does not fit the {manifest.model.arch} in its manifest. Restore the run from a copy, "
            f"or install the versions that it was made with: {manifest.versions}."
        ) from None
    if manifest.abstention and manifest.abstention.sha256:
        _check_unchanged(run.sureness_file, manifest.abstention.sha256)
        model.sureness = Sureness(**safetensors.torch.load_file(run.sureness_file))
    model.classes, model.threat = list(manifest.classes), manifest.threat.model_dump()
    return model


def load_teacher(record: TeacherRecord, student: ModelSpec) -> Classifier:
    """The teacher, taking the same pixels as `student` and resizing them itself."""
    _check_unchanged(Path(record.weights), record.weights_sha256)
    model = ready_to_load(
        record.model.model_copy(update={"image_size": student.image_size, "channels": student.channels})
    )
    rows = record.head_rows or list(range(record.model.class_count))
    if record.model.graph:
        model.backbone.rows = rows  # type: ignore[assignment]
    else:
        Pretrained.read(Path(record.weights), record.model.arch).load_into(model, rows)
    return model


def ready_to_load(spec: ModelSpec) -> Classifier:
    """In eval mode. Building it uses up none of the caller's random numbers."""
    with torch.random.fork_rng(devices=[]):
        return build(spec).eval()


def _check_unchanged(path: Path, sha256: str | None) -> None:
    if not path.is_file() or file_hash(path) != sha256:
        raise InputError(
            f"{path} is missing, damaged or changed. Restore it from a copy, or delete its run and train anew."
        )
