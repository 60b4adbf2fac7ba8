"""From images to the rows that `predict` prints. A bundle's predict.py is made of this code too."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from robustc.data.images import UNREADABLE, fitted, read_pixels, upright, why_unreadable
from robustc.errors import InputError, RobustcError
from robustc.preprocessing import Preprocessing
from robustc_export.description import Description
from robustc_export.runtime import Runtime

Row = dict[str, Any]
BATCH_SIZE = 32


def label_images(runtime: Runtime, images: Sequence[Any], top: int | None = None, threads: int = 4) -> list[Row]:
    """A row for each path or Pillow image. One that cannot be read gets an `error`."""
    about = runtime.description
    paths = (None if isinstance(image, Image.Image) else os.fspath(image) for image in images)
    blank = dict.fromkeys(["label", "confidence", "sure", "sureness", *["top"] * bool(top)])
    rows: list[Row] = [{"path": path, **blank} for path in paths]
    for start in range(0, len(images), BATCH_SIZE):
        batch = {}
        with ThreadPoolExecutor(threads) as pool:
            readings = [_reading(image, about.preprocessing, pool) for image in images[start : start + BATCH_SIZE]]
        for number, pixels_of_image in enumerate(readings, start):
            try:
                batch[number] = pixels_of_image()
            except (*UNREADABLE, InputError) as error:
                rows[number]["error"] = why_unreadable(error)
        if not batch:
            continue
        pixels = np.ascontiguousarray(np.stack(list(batch.values())).transpose(0, 3, 1, 2), np.float32) / 255
        for number, logits in zip(batch, runtime.logits(pixels), strict=True):
            if not np.isfinite(logits).all():
                name = rows[number]["path"] or "an image"
                raise RobustcError(f"The model's output for {name} is not finite. Use the fp32 file.")
            rows[number] |= answer(logits, about, top)
    return rows


def answer(logits: np.ndarray, about: Description, top: int | None = None) -> Row:
    """For one image. Its sureness is its largest logit."""
    sureness, odds = float(logits.max()), np.exp(logits - logits.max())
    guesses = [
        {"label": about.classes[place], "confidence": round(float(odds[place] / odds.sum()), 6)}
        for place in np.argsort(-logits, kind="stable")[: top or 1]
    ]
    row: Row = {**guesses[0], "sure": None, "sureness": None}
    if about.threshold is not None:
        row |= {"sure": sureness >= about.threshold, "sureness": sureness}
    return row | {"top": guesses} if top else row


def _reading(image: Any, preprocessing: Preprocessing, pool: ThreadPoolExecutor) -> Callable[[], np.ndarray]:
    if isinstance(image, Image.Image):  # it may be listed twice, and two threads cannot load it at once
        return lambda: fitted(upright(image, preprocessing), preprocessing)
    return pool.submit(read_pixels, Path(image), preprocessing).result
