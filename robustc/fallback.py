"""`--fallback`, for `predict` and `evaluate` alike. Nothing is settled by trial, since `predict` has no labels."""

from dataclasses import replace
from typing import Any

import numpy as np

from robustc.data.listing import Split
from robustc.hardware import pick_device
from robustc.kinds import TEACHER
from robustc.manifest import ModelCard
from robustc.models.adapt import on_the_same_pixels
from robustc.models.formats.run import named_teacher
from robustc.models.model import Model
from robustc.models.stated import NOTHING, Stated
from robustc.open_model import open_model


def open_fallback(source: Any, first: ModelCard, device: str, stated: Stated = NOTHING) -> Model:
    """It chooses among the `first` model's classes. Give it the originals, read by its own `preprocessing`."""
    if source == TEACHER:
        return named_teacher(first, "--fallback", pick_device(device))
    model = open_model(source, stated, device)
    said, spec = model.preprocessing, first.model
    own = said._replace(size=said.size or spec.image_size, channels=said.channels or spec.channels)
    no_images = Split(np.zeros((0, *own.shape, own.channels), np.uint8), np.zeros(0, int))
    return on_the_same_pixels(replace(model, preprocessing=own), no_images, first.classes)
