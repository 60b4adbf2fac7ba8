"""Labelling images. With exported files alone, torch is never imported."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from robustc.abstention import NO_THRESHOLD, read_goal, with_goal
from robustc.console import say, warn
from robustc.cores import decoding_threads
from robustc.data.images import from_array
from robustc.data.sources.files import images_under
from robustc.devices import read_device
from robustc.errors import InputError
from robustc.kinds import EXPORT, TEACHER, kind_of
from robustc.runs import open_run
from robustc_export.answers import Row, label_images
from robustc_export.card import read_card, run_of
from robustc_export.runtime import Runtime
from robustc_export.targets import open_file

Picture = str | os.PathLike[str] | Image.Image | np.ndarray


class Predictor:
    """Labels images with a run, or any file that `export` wrote. `device` is auto, cpu, cuda or cuda:N.

    `sure` moves the threshold of "not sure", like `"answered=80"` or `"accuracy=95"`.
    `fallback` answers where the model is not sure: `"teacher"`, or any model that `evaluate` takes by name.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        device: str = "auto",
        *,
        sure: str | None = None,
        fallback: str | os.PathLike[str] | None = None,
    ) -> None:
        self._name, self._fallback_name = os.fspath(path), fallback and os.fspath(fallback)
        read_device(device)  # these refuse before a run brings in torch
        if sure is not None:
            read_goal(sure)
        if fallback and fallback != TEACHER:
            kind_of(fallback)
        self._runtime = _open(location := Path(path).expanduser(), device)
        about = self._runtime.description
        if sure is not None and (moved := with_goal(read_card(about, location).abstention, sure)):
            self._runtime.description = about = replace(about, threshold=moved.threshold)
        self.classes, self.threshold, self.runtime = about.classes, about.threshold, self._runtime.name
        self._fallback = self._open_fallback(self._fallback_name, location, device) if self._fallback_name else None

    def _open_fallback(self, name: str, first: Path, device: str) -> Runtime:
        if self.threshold is None:
            raise InputError(f"--fallback: {NO_THRESHOLD}")
        runtime = _open(Path(name).expanduser(), device) if name != TEACHER and kind_of(name) == EXPORT else None
        if runtime and set(runtime.description.classes) == set(self.classes):
            return runtime
        from robustc.fallback import open_fallback
        from robustc_export.eager import EagerRuntime

        run = run_of(first, card := read_card(self._runtime.description, first))
        model = open_fallback(name, run.manifest() if run else card, device)
        runtime = EagerRuntime(model.logits, card, model.device)
        runtime.description = replace(runtime.description, preprocessing=model.preprocessing)
        return runtime

    def logits(self, pixels: np.ndarray) -> np.ndarray:
        """From float pixels in [0, 1], NCHW, at the model's size."""
        about = self._runtime.description.preprocessing
        shape = (about.channels, *about.shape)
        pixels = np.asarray(pixels)
        if pixels.shape[1:] != shape or pixels.dtype.kind != "f":
            raise InputError(
                f"Give float pixels in [0, 1] of shape {('N', *shape)}, not {pixels.dtype} {pixels.shape}."
            )
        return self._runtime.logits(np.ascontiguousarray(pixels, np.float32))

    def predict(self, images: Picture | Sequence[Picture], top: int | None = None) -> list[Row]:
        """A row of `predict --json` for each file, Pillow image or uint8 array, with its `top` likeliest classes.

        An image that cannot be read has a `label` of None and an `error`. If none can be read, InputError is raised.
        """
        _check_top(top)
        rows = label_images(self._runtime, images := _listed(images), top, threads := decoding_threads())
        problems = [f"{row['path'] or 'An image'} cannot be read: {row['error']}." for row in rows if "error" in row]
        if problems and len(problems) == len(rows):
            raise InputError(f"{problems[0]} Replace it or leave it out.")
        for problem in problems:
            warn(problem)
        if self._fallback:
            for row in rows:
                row["answered_by"] = None if "error" in row else self._name
            unsure = [number for number, row in enumerate(rows) if row["sure"] is False]
            answers = label_images(self._fallback, [images[number] for number in unsure], top, threads)
            for number, second in zip(unsure, answers, strict=True):
                if "error" not in second:  # `sure` and `sureness` still say why it was handed on
                    rows[number] |= {key: second[key] for key in ("label", "confidence", "top") if key in second}
                    rows[number]["answered_by"] = self._fallback_name
        return rows


def predict_files(model: str | os.PathLike[str], inputs: Any, top: int | None, **options: Any) -> list[Row]:
    """`robustc predict`, which also takes folders."""
    images: list[Any] = []
    for image in _listed(inputs):
        if isinstance(image, Image.Image):
            images.append(image)
        elif not (path := Path(image).expanduser()).exists():
            raise InputError(f"{path} was not found. Give image files or folders.")
        elif found := images_under(path) if path.is_dir() else [path]:
            images += found
        else:
            raise InputError(f"{path} holds no images. Give a folder with JPEG, PNG or other image files.")
    _check_top(top)
    predictor = Predictor(model, **options)
    rows = predictor.predict(images, top)
    if predictor.threshold is None:
        say(f"Every image is answered, since {NO_THRESHOLD}")
    return rows


def _open(path: Path, device: str) -> Runtime:
    runtime: Runtime
    if path.is_dir():
        run = open_run(path)
        from robustc_export.eager import TorchRuntime

        runtime = TorchRuntime(run, device)
    else:
        runtime = open_file(path, device)
    if warning := runtime.description.failed_gate:
        warn(warning)
    return runtime


def _check_top(top: int | None) -> None:
    if top is not None and (not isinstance(top, int | np.integer) or top < 1):
        raise InputError(f"--top is a number of classes, from 1 up, not {top!r}.")


def _listed(images: Picture | Sequence[Picture]) -> list[Any]:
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
