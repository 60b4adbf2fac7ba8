"""Reading an .npz of arrays."""

import math
import zipfile
import zlib
from pathlib import Path
from typing import IO

import numpy as np

from robustc.data.images import MAX_PIXELS
from robustc.data.listing import Source, Split
from robustc.errors import InputError, first_line, some_of

MAX_CLASSES = 25_000
_MOST_GIGABYTES = 64


def read_archive(path: Path, test_only: bool = False) -> Source:
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not a whole .npz file. Give a folder of images, or a file from numpy.savez.")
    parts = ["test"] if test_only else ["train", "test"]
    try:
        with np.load(path, allow_pickle=False) as archive:
            if not test_only and "x_val" in archive:
                parts.append("val")
            if missing := [key for part in parts for key in (f"x_{part}", f"y_{part}") if key not in archive]:
                raise InputError(f"{path} lacks {some_of(missing)}. It holds: {some_of(archive.files, 8)}.")
            check_sizes(archive.zip, [f"{axis}_{part}" for part in parts for axis in "xy"] + ["classes"], path)
            splits = {part: _split(archive[f"x_{part}"], archive[f"y_{part}"], part, path) for part in parts}
            names = archive["classes"].ravel().tolist() if "classes" in archive else None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        cure = "Save plain arrays, with classes as np.array(names, dtype=str)."
        raise InputError(f"{path} cannot be read ({first_line(error)}). {cure}") from None
    except MemoryError:
        raise InputError(f"{path} does not fit in memory. Give its images as a folder, which need not.") from None

    count = max(int(split.labels.max()) for split in splits.values()) + 1
    if count > MAX_CLASSES:
        raise InputError(f"{path} has a label of {count - 1}. Number up to {MAX_CLASSES:,} classes from 0.")
    classes = [
        name.decode(errors="replace") if isinstance(name, bytes) else str(name) for name in names or range(count)
    ]
    if len(classes) == count - 1 and all(split.labels.all() for split in splits.values()):
        raise InputError(f"{path} numbers its {len(classes)} classes from 1. Subtract 1 from every label.")
    if len(classes) < count or len(set(classes)) < len(classes):
        raise InputError(f"{path} has labels up to {count - 1}, so 'classes' needs {count} different names.")
    return Source(classes, splits.get("train"), splits.get("val"), splits["test"], named=bool(names))


def read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """An .npy file's shape, whether it is stored by columns, and its type."""
    first_version = np.lib.format.read_magic(file) == (1, 0)
    return (np.lib.format.read_array_header_1_0 if first_version else np.lib.format.read_array_header_2_0)(file)


def check_sizes(archive: zipfile.ZipFile, keys: list[str], path: Path) -> None:
    """numpy sets aside all the memory that a header asks for before it reads."""
    for key in (key for key in keys if f"{key}.npy" in archive.namelist()):
        with archive.open(f"{key}.npy") as file:
            shape, _, dtype = read_header(file)
        size = math.prod(shape) * dtype.itemsize
        if not dtype.hasobject and size > archive.getinfo(f"{key}.npy").file_size:
            raise InputError(f"{key} in {path} claims the shape {shape}, and holds less. Save the file again.")
        if size > _MOST_GIGABYTES * 10**9:
            raise InputError(f"{key} in {path} is over {_MOST_GIGABYTES} GB. Give its images as a folder.")


def check_sides(shape: tuple[int, ...], where: str) -> None:
    height, width = shape[1:3]
    if height * width > MAX_PIXELS:
        raise InputError(f"{where} has images of over {MAX_PIXELS // 10**6} megapixels. Make them smaller.")
    if min(height, width) <= 4 and max(height, width) >= 16:
        raise InputError(
            f"{where} has images of {height} by {width} pixels, so they look flattened or have their channels first. "
            "Reshape it to (images, height, width, channels)."
        )


def _split(images: np.ndarray, labels: np.ndarray, part: str, path: Path) -> Split:
    if images.dtype != np.uint8:
        raise InputError(f"x_{part} in {path} is {images.dtype}. Save pixels as uint8, from 0 to 255.")
    if images.ndim == 3:
        images = images[..., None]
    if images.ndim != 4 or images.shape[3] not in (1, 3) or not images.size:
        raise InputError(
            f"x_{part} in {path} has shape {images.shape}. Save it as (images, height, width, 1 or 3 channels)."
        )
    check_sides(images.shape, f"x_{part} in {path}")
    return Split(images, checked_labels(labels, len(images), f"y_{part} in {path}"))


def checked_labels(labels: np.ndarray, count: int, where: str) -> np.ndarray:
    if labels.shape not in ((count,), (count, 1)):
        raise InputError(f"{where} has shape {labels.shape}. Give one number for each of {count} images.")
    if labels.dtype.kind not in "iufb" or not ((labels >= 0) & (labels % 1 == 0) & (labels < 2**31)).all():
        raise InputError(f"{where} must hold whole numbers from 0 up. Put names in 'classes'.")
    return labels.ravel().astype(np.int64)
