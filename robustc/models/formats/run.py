"""A run's student and its teacher."""

from dataclasses import replace

import torch

from robustc.errors import InputError
from robustc.manifest import Manifest, ModelCard, TeacherRecord
from robustc.models.model import Model, from_classifier, of_card
from robustc.networks.store import load_student, load_teacher
from robustc.preprocessing import Preprocessing
from robustc.runs import Run


def open_student(run: Run, device: torch.device) -> Model:
    card = run.manifest()
    hashes = f"{card.weights_sha256} {card.abstention and card.abstention.sha256}"
    student = from_classifier(load_student(run), hashes, device)
    return replace(student, name=str(run.path), title=run.path.name, run=run, warnings=card.warnings, **of_card(card))


def open_teacher(record: TeacherRecord, student: ModelCard, device: torch.device) -> Model:
    """It takes the student's pixels, and gives the student's classes."""
    teacher = from_classifier(load_teacher(record, student.model), record.weights_sha256, device)
    return replace(teacher, title="the teacher", classes=student.classes, preprocessing=Preprocessing.of(student))


def named_teacher(student: ModelCard | None, flag: str, device: torch.device) -> Model:
    if not (isinstance(student, Manifest) and student.teacher):
        raise InputError(f"This model has no teacher, or is away from its run. Give {flag} another model.")
    return open_teacher(student.teacher, student, device)
