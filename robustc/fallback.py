"""A fallback for `predict` that runs in torch. It is given the first model's pixels, as `evaluate` gives them."""

from pathlib import Path

import numpy as np

from robustc.data.listing import Split
from robustc.errors import InputError
from robustc.hardware import pick_device
from robustc.manifest import ModelCard
from robustc.models.adapt import on_the_same_pixels
from robustc.models.formats.run import open_teacher
from robustc.open_model import open_model
from robustc.runs import Run
from robustc_export.eager import EagerRuntime


def open_fallback(name: str, first: Path, card: ModelCard, device: str) -> EagerRuntime:
    where, spec = pick_device(device), card.model
    if name != "teacher":
        no_images = Split(np.zeros((0, spec.image_size, spec.image_size, spec.channels), np.uint8), np.zeros(0, int))
        model = on_the_same_pixels(open_model(name, device=device), no_images, card.classes)
        return EagerRuntime(model.logits, card, where)
    run = Run(first if first.is_dir() else first.absolute().parent.parent)
    if not run.is_run or run.manifest().weights_sha256 != card.weights_sha256:
        raise InputError(f"{first} is away from its run, so its teacher is unknown. Name another fallback.")
    if (teacher := run.manifest().teacher) is None:
        raise InputError(f"{first} was trained with no teacher. Give --fallback a run or a file.")
    return EagerRuntime(open_teacher(teacher, card, where).logits, card, where)
