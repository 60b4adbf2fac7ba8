"""Test images that a Python program hands over: arrays, tensors or a torch Dataset."""

import itertools
from collections.abc import Mapping, Sized
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset

from robustc.data.images import fitted, from_array, upright
from robustc.data.listing import Source, Split
from robustc.data.sources.archive import MAX_CLASSES, checked_labels
from robustc.errors import InputError, first_line
from robustc.preprocessing import Preprocessing

Statistics = tuple[list[float], list[float]]
_SLACK = 1e-3  # of rounding, beyond 0 and 1
_UNEVEN = Preprocessing(224, 3)


def read_in_memory(
    data: Any, limit: int | None, statistics: Statistics | None = None, preprocessing: Preprocessing | None = None
) -> Source:
    """Pixels that were normalised by `statistics` are taken back. `preprocessing` fits images of several sizes."""
    data = data.dataset if isinstance(data, DataLoader) else data
    if isinstance(data, tuple | list) and len(data) == 2 and not _is_one_example(data[1]):
        images, labels = data
    else:
        images, labels = zip(*_pairs(data, limit), strict=True)
    if isinstance(images, tuple | list):
        each = [_levels(_picture(image, preprocessing or _UNEVEN)[None], statistics)[0] for image in images]
        if len({image.shape for image in each}) > 1:
            each = [fitted(from_array(image), preprocessing or _UNEVEN) for image in each]
        pixels = np.stack(each)
    else:
        pixels = _levels(_array(images, "images"), statistics)
    numbers = checked_labels(_array(labels, "labels"), len(pixels), "The array of labels")
    names = [str(name) for name in getattr(data, "classes", None) or ()]
    if numbers.max() >= (len(names) or MAX_CLASSES):
        raise InputError(f"A label is {numbers.max()}, and there are not so many classes. Number them from 0.")
    classes = names or [str(label) for label in range(numbers.max() + 1)]
    return Source(classes, None, None, Split(pixels, numbers), named=bool(names))


def _pairs(data: Any, limit: int | None) -> list[tuple[Any, Any]]:
    if isinstance(data, IterableDataset):
        items = list(itertools.islice(data, limit))
    elif isinstance(data, Sized) and hasattr(data, "__getitem__") and not isinstance(data, np.ndarray | torch.Tensor):
        rows = np.sort(np.random.default_rng(0).permutation(len(data))[:limit])  # it may be sorted by class
        items = [] if isinstance(data, Mapping) else [data[int(row)] for row in rows]
    else:
        items = []
    items = [(item.get("image"), item.get("label")) if isinstance(item, Mapping) else item for item in items]
    if not items or not all(isinstance(item, tuple | list) and len(item) >= 2 for item in items):
        raise InputError(
            f"data is a {type(data).__name__} with no labelled images. Give a path, a pair (pixels, labels), "
            "or a Dataset of (image, label) pairs."
        )
    return [(item[0], item[1]) for item in items]


def _array(values: Any, what: str) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        return (values.float() if values.is_floating_point() else values).detach().cpu().numpy()
    try:
        return np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"The {what} make no array ({first_line(error)}). Give arrays or tensors.") from None


def _is_one_example(item: Any) -> bool:
    """A list of two (image, label) pairs looks much like (pixels, labels)."""
    return isinstance(item, tuple | list) and bool(item) and np.ndim(item[0]) > 1


def _picture(image: Any, preprocessing: Preprocessing) -> np.ndarray:
    return np.asarray(upright(image, preprocessing)) if isinstance(image, Image.Image) else _array(image, "images")


def _levels(pixels: np.ndarray, statistics: Statistics | None) -> np.ndarray:
    """NHWC from 0 to 255: uint8, unless that would change them."""
    pixels = pixels[..., None] if pixels.ndim == 3 else pixels
    if pixels.ndim != 4 or not pixels.size or not {pixels.shape[1], pixels.shape[3]} & {1, 3}:
        raise InputError(f"The images have shape {pixels.shape}. Give NCHW or NHWC, with 1 or 3 channels.")
    if pixels.dtype.kind not in "iuf" or not np.isfinite(pixels).all():
        raise InputError(f"The images are {pixels.dtype}, and not all numbers. Give floats in [0, 1], or uint8.")
    pixels = pixels if pixels.shape[3] in (1, 3) else pixels.transpose(0, 2, 3, 1)
    low, high = pixels.min(), pixels.max()
    if pixels.dtype.kind == "f" and not (low >= 0 and 8 < high <= 255):
        if (low < -_SLACK or high > 1 + _SLACK) and statistics and len(statistics[0]) in (1, pixels.shape[3]):
            pixels = pixels * np.array(statistics[1]) + np.array(statistics[0])
        pixels = pixels.astype(np.float32) * 255
    if pixels.min() < -255 * _SLACK or pixels.max() > 255 * (1 + _SLACK):
        raise InputError(
            f"The pixels run from {low:.3g} to {high:.3g}, so they look normalised. A budget is on pixels in [0, 1]: "
            "leave out the normalisation, or give its mean and std."
        )
    if pixels.dtype.kind == "f":
        pixels = pixels.clip(0, 255).astype(np.float32)
        if np.abs(pixels - pixels.round()).max() > 0.01:
            return np.ascontiguousarray(pixels)
    return np.ascontiguousarray(pixels.round(), np.uint8)
