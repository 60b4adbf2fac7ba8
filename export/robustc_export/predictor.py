"""Predicting from an exported file, with NumPy and Pillow and no torch."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from robustc.console import warn
from robustc.data.images import UNREADABLE, fitted, from_array, read_pixels, upright, why_unreadable
from robustc.errors import InputError, RobustcError
from robustc.preprocessing import Preprocessing
from robustc_export.runtime import Runtime
from robustc_export.targets import open_file

Picture = str | os.PathLike[str] | Image.Image | np.ndarray
BATCH_SIZE = 32


class Predictor:
    """Labels images with any file that `export` wrote. `device` is auto, cpu, cuda or cuda:N."""

    def __init__(self, path: str | os.PathLike[str], device: str = "auto") -> None:
        self._runtime = open_file(Path(path).expanduser(), device)
        self.classes = self._runtime.description.classes
        self.runtime = self._runtime.name

    def logits(self, pixels: np.ndarray) -> np.ndarray:
        """From float pixels in [0, 1], NCHW, at the model's size."""
        about = self._runtime.description
        shape = (about.channels, about.image_size, about.image_size)
        pixels = np.asarray(pixels)
        if pixels.shape[1:] != shape or pixels.dtype.kind != "f":
            raise InputError(
                f"Give float pixels in [0, 1] of shape {('N', *shape)}, not {pixels.dtype} {pixels.shape}."
            )
        return self._runtime.logits(np.ascontiguousarray(pixels, np.float32))

    def predict(self, images: Picture | Sequence[Picture]) -> list[dict[str, Any]]:
        """`{"path", "label", "confidence"}` for each file, Pillow image or uint8 array.

        Confidence is from 0 to 1. An image that cannot be read has a `label` of None and an `error`.
        If none can be read, InputError is raised.
        """
        return label_images(self._runtime, listed(images))


def listed(images: Picture | Sequence[Picture]) -> list[Any]:
    """Paths and Pillow images."""
    one = isinstance(images, str | os.PathLike | Image.Image) or (
        isinstance(images, np.ndarray) and images.ndim in (2, 3)
    )
    if not one and not isinstance(images, Iterable):
        raise InputError(f"Give image files, Pillow images or arrays, not {type(images).__name__}.")
    return [_as_path_or_image(image) for image in ([images] if one else images)]  # type: ignore[union-attr]


def _as_path_or_image(image: Any) -> Any:
    if isinstance(image, str | os.PathLike | Image.Image):
        return image
    if (
        not isinstance(image, np.ndarray)
        or image.dtype != np.uint8
        or image.shape[2:] not in ((), (1,), (3,))
        or image.ndim < 2
    ):
        given = f"{image.dtype} {image.shape}" if isinstance(image, np.ndarray) else type(image).__name__
        raise InputError(
            f"An image is a file, a Pillow image or a uint8 array of height, width and channels, not {given}."
        )
    return from_array(np.atleast_3d(image))


def label_images(runtime: Runtime, images: Sequence[Any]) -> list[dict[str, Any]]:
    about = runtime.description
    paths = (None if isinstance(image, Image.Image) else os.fspath(image) for image in images)
    answers: list[dict[str, Any]] = [{"path": path, "label": None, "confidence": None} for path in paths]
    for start in range(0, len(images), BATCH_SIZE):
        batch = {}
        for number in range(start, min(start + BATCH_SIZE, len(images))):
            try:
                batch[number] = _pixels(images[number], about.preprocessing)
            except UNREADABLE as error:
                answers[number]["error"] = why_unreadable(error)
        if batch:
            pixels = np.stack(list(batch.values())).transpose(0, 3, 1, 2)
            for number, row in zip(batch, runtime.logits(np.ascontiguousarray(pixels, np.float32) / 255), strict=True):
                if not np.isfinite(row).all():
                    name = answers[number]["path"] or "an image"
                    raise RobustcError(f"The model's output for {name} is not finite. Use the fp32 file.")
                confidence = float(1 / np.exp(row - row.max()).sum())
                answers[number] |= {"label": about.classes[row.argmax()], "confidence": round(confidence, 6)}
    problems = [f"{row['path'] or 'An image'} cannot be read: {row['error']}." for row in answers if "error" in row]
    if problems and len(problems) == len(answers):
        raise InputError(f"{problems[0]} Replace it or leave it out.")
    for problem in problems:
        warn(problem)
    return answers


def _pixels(image: Any, preprocessing: Preprocessing) -> np.ndarray:
    if isinstance(image, Image.Image):
        return fitted(upright(image, preprocessing), preprocessing)
    return read_pixels(Path(image), preprocessing)
