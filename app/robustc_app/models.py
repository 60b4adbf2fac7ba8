"""The models that the demo sets side by side."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from robustc.audit.hints import Hints
from robustc.audit.opening import RUN, kind_of, open_model
from robustc.console import compact
from robustc.data.splits import Split
from robustc.errors import InputError, some_of
from robustc.evaluation.eval_model import EvalModel, from_classifier
from robustc.evaluation.suite import measuring
from robustc.manifest import Manifest
from robustc.models.classifier import Classifier
from robustc.models.store import load_teacher
from robustc.runs import Run, open_run

MOST_COMPARED = 5


@dataclass(frozen=True)
class Model:
    role: str  # ordinary, yours (one that robustc did not train), student, teacher or compared
    title: str
    about: str
    macs: int
    network: EvalModel


def load_models(
    run: Run, compare: Sequence[str | os.PathLike[str]], hints: Hints, gallery: Split, device: torch.device
) -> tuple[list[Model], list[str]]:
    """The models, ordinary ones first, and a note on each that is missing. All take the student's pixels."""
    if len(compare) > MOST_COMPARED:
        raise InputError(f"The page has room for {MOST_COMPARED} compared models, not {len(compare)}. Give fewer.")
    manifest, notes = run.manifest(), []

    def model(role: str, title: str, network: Classifier, method: str) -> Model:
        ready = from_classifier(network, None, device)
        assert ready.size is not None
        about = f"{network.spec.arch}, {compact(ready.size.parameters)} parameters{method}"
        return Model(role, title, about, ready.size.macs, ready)

    def of_run(other: Run, role: str, title: str) -> Model:
        card = other.manifest()
        _check_comparable(other, card, manifest)
        how = ", trained without attacks" if card.method == "natural" else f", trained by {card.method}"
        return model(role, title, load_teacher(other.as_teacher(), manifest.model), how)

    models = [of_run(run, "student", "Student" if manifest.method == "natural" else "Robust student")]
    if Run(run.twin_folder).finished:
        models.insert(0, of_run(Run(run.twin_folder), "ordinary", "Ordinary model"))
    if manifest.teacher is not None:
        try:
            models.append(model("teacher", "Teacher", load_teacher(manifest.teacher, manifest.model), ""))
        except InputError:
            notes.append("The teacher's weights are no longer where this run found them, so it is left out.")
    for name in compare:
        if kind_of(name) == RUN:
            other = open_run(name)
            models.append(
                of_run(other, "ordinary" if other.manifest().method == "natural" else "compared", other.path.name)
            )
        else:
            models.append(_foreign(name, hints, manifest, gallery, device, notes))
    if not any(each.role in ("ordinary", "yours") for each in models):
        notes.append(
            "There is no ordinary model to compare with. To train one, repeat this run's distill command with "
            "--set natural_twin=true --resume. Or start the demo with --compare MODEL."
        )
    return sorted(models, key=lambda each: each.role not in ("ordinary", "yours")), notes


def _foreign(
    name: str | os.PathLike[str],
    hints: Hints,
    student: Manifest,
    gallery: Split,
    device: torch.device,
    notes: list[str],
) -> Model:
    spec, adapter = student.model, open_model(name, hints, device)
    blank = np.empty((0, spec.image_size, spec.image_size, spec.channels), np.uint8)
    with measuring(device):
        ready = adapter.taking(gallery if len(gallery) else Split(blank, gallery.labels), student.classes)
    if ready.why_no_gradients:
        raise InputError(f"{name} cannot be attacked here, because {ready.why_no_gradients}. Use robustc evaluate.")
    title, size = adapter.foreign.origin.name, ready.model.size
    assert size is not None
    notes.append(f"{title} is shown the student's pixels, and chooses among its classes. {' '.join(ready.assumed)}")
    return Model("yours", title, f"{size.arch}, {compact(size.parameters)} parameters", size.macs, ready.model)


def _check_comparable(run: Run, card: Manifest, student: Manifest) -> None:
    if card.classes != student.classes:
        raise InputError(
            f"{run.path} has other classes ({some_of(card.classes)}) than the student ({some_of(student.classes)}). "
            "Give --compare a run on the same data."
        )
    if len(card.model.mean) < student.model.channels:
        raise InputError(f"{run.path} takes grey images and the student colour ones. Compare with another run.")
