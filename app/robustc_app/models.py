"""The models that the demo sets side by side."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from robustc.console import compact
from robustc.data.listing import Split
from robustc.errors import InputError
from robustc.evaluation.suite import measuring
from robustc.models.adapt import on_the_same_pixels
from robustc.models.formats.run import open_teacher
from robustc.models.model import Model
from robustc.models.stated import Stated
from robustc.open_model import open_model
from robustc.runs import Run
from robustc_app.settings import trained_budget, usual_budget

MOST_COMPARED = 5


@dataclass(frozen=True)
class Column:
    role: str  # ordinary, yours (one that is not a run's), student, teacher or compared
    title: str
    network: Model

    @property
    def macs(self) -> int:
        return self.network.size.macs if self.network.size else 0

    @property
    def about(self) -> str:
        size, card = self.network.size, self.network.card
        parts = [f"{size.arch}, {compact(size.parameters)} parameters"] if size else ["an exported file"]
        if card:
            parts.append("trained without attacks" if card.method == "natural" else f"trained by {card.method}")
        return ", ".join(parts)


def load_models(
    run: Run, compare: Sequence[str | os.PathLike[str]], stated: Stated, gallery: Split, device: str
) -> tuple[list[Column], list[str]]:
    """The models, ordinary ones first, and a note on each that is missing. All take the student's pixels."""
    if len(compare) > MOST_COMPARED:
        raise InputError(f"The page has room for {MOST_COMPARED} compared models, not {len(compare)}. Give fewer.")
    card, notes, student = run.manifest(), [], open_model(run.path, device=device)
    columns = [Column("student", "Student" if card.method == "natural" else "Robust student", student)]
    if Run(run.twin_folder).finished:
        columns.insert(0, Column("ordinary", "Ordinary model", open_model(run.twin_folder, device=device)))
    if card.teacher is not None:
        try:
            columns.append(Column("teacher", "Teacher", open_teacher(card.teacher, card, student.device)))
        except InputError:
            notes.append("The teacher's weights are no longer where this run found them, so it is left out.")
    blank = np.empty((0, *student.preprocessing.shape, card.model.channels), np.uint8)
    for name in compare:
        with measuring(student.device):
            images = gallery if len(gallery) else Split(blank, gallery.labels)
            model = on_the_same_pixels(open_model(name, stated, device), images, card.classes)
        if model.why_no_gradients:
            raise InputError(f"{name} cannot be attacked here, because {model.why_no_gradients}. Use robustc evaluate.")
        if model.assumed:
            how = " ".join(model.assumed)
            notes.append(f"{model.title} is shown the student's pixels, and chooses among its classes. {how}")
        role = "yours" if not model.run else "ordinary" if model.run.manifest().method == "natural" else "compared"
        columns.append(Column(role, model.title, model))
    if trained_budget(card) > usual_budget(card, card.threat.norm):
        notes.append("A pixel here moves by whole levels. The report allows part of a level more, and may fool more.")
    if not any(each.role in ("ordinary", "yours") for each in columns):
        notes.append(
            "There is no ordinary model to compare with. To train one, repeat this run's distill command with "
            "--set natural_twin=true --resume. Or start the demo with --compare MODEL."
        )
    return sorted(columns, key=lambda each: each.role not in ("ordinary", "yours")), notes
