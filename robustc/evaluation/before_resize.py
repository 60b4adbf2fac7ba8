"""A model as an attacker meets it who holds the photo as it is stored, and not the pixels that it is resized to."""

import functools
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from robustc.attacks.search import Logits, Victim
from robustc.data.images import from_array, in_mode, placement, read_image
from robustc.preprocessing import Preprocessing

_LINES_AT_ONCE = 512


def on_stored_photo(
    victim: Victim, original: Any, resized: Tensor, preprocessing: Preprocessing
) -> tuple[Victim, Tensor]:
    """The victim behind the resize, and the photo. `original` is its file or array, and `resized` what the model gets.

    Resizing is linear, so a change is resized by itself and added. The clean photo then gives exactly `resized`.
    """
    photo = in_mode(
        from_array(original) if isinstance(original, np.ndarray) else read_image(original, preprocessing), preprocessing
    )
    stored = (
        torch.tensor(np.atleast_3d(np.asarray(photo)), device=resized.device).permute(2, 0, 1)[None].contiguous() / 255
    )
    (left, top, right, bottom), (width, height) = placement(photo.size, preprocessing)
    rows = _weights(photo.height, top, bottom, height, preprocessing.shape[0], preprocessing.filter).to(resized.device)
    columns = _weights(photo.width, left, right, width, preprocessing.shape[1], preprocessing.filter).to(resized.device)

    def behind(model: Logits) -> Logits:
        return lambda x: model((resized + rows @ (x - stored) @ columns.T).clamp(0, 1))

    gradients, source = (behind(each) if each else None for each in (victim.gradients, victim.source))
    return Victim(behind(victim.logits), gradients, behind(victim.query), source, decision=victim.decision), stored


@functools.lru_cache(16)
def _weights(length: int, start: float, end: float, resized: int, side: int, resampling: int) -> Tensor:
    """What each stored line adds to each resized one. Pillow says so itself, by resizing an identity matrix."""
    parts = []
    for first in range(0, length, _LINES_AT_ONCE):
        lines = Image.fromarray(np.eye(min(_LINES_AT_ONCE, length - first), length, first, np.float32))
        parts.append(np.asarray(lines.resize((resized, lines.height), resampling, (start, 0, end, lines.height))))
    before = (side - resized) // 2  # of the black that `pad` adds
    return torch.from_numpy(np.pad(np.concatenate(parts).T, ((before, side - resized - before), (0, 0))))
