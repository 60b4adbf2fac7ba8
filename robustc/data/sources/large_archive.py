"""An .npz too large for memory, such as the published DDPM and EDM images, which are read where they lie."""

import math
import struct
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from robustc.data.listing import Split
from robustc.data.sources.archive import check_sides, check_sizes, checked_labels, read_header
from robustc.data.stored import StoredImages, cached, stamp
from robustc.errors import InputError, first_line, some_of

_KEYS = {"image": "label", "images": "labels", "x_train": "y_train", "x": "y", "arr_0": "arr_1"}
_LOCAL_HEADER = struct.Struct("<26xHH")  # of a zip member; the lengths of the name and extra field that follow it


def read_large_archive(path: Path, classes: list[str] | None) -> Split:
    """With `classes` None, labels are not read."""
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not a whole .npz file. Download it again, or give a folder of images.")
    try:
        with np.load(path, allow_pickle=False) as archive:
            key = next((key for key in _KEYS if key in archive.files), None)
            if key is None or (classes and _KEYS[key] not in archive.files):
                wanted = "'image' and 'label'" if classes else "'image'"
                raise InputError(f"{path} must hold {wanted}. It holds: {some_of(archive.files, 8)}.")
            images = _images(path, archive.zip, key)
            if classes is None:
                return Split(images, np.zeros(len(images), np.int64))
            check_sizes(archive.zip, [_KEYS[key], "classes"], path)
            labels = checked_labels(archive[_KEYS[key]], len(images), f"{_KEYS[key]} in {path}")
            names = archive["classes"].astype(str).ravel().tolist() if "classes" in archive.files else classes
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} cannot be read ({first_line(error)}). Save plain arrays with numpy.savez.") from None
    if labels.max() >= len(names):
        raise InputError(
            f"{path} has labels up to {labels.max()}, for {len(names)} classes. Give images of these classes."
        )
    return Split(images, labels).relabel(names, classes, str(path))


def _images(path: Path, archive: zipfile.ZipFile, key: str) -> StoredImages:
    member = archive.getinfo(f"{key}.npy")
    with archive.open(member) as file:
        shape, by_columns, dtype = read_header(file)
        if len(shape) == 3:
            shape = (*shape, 1)
        if dtype != np.uint8 or by_columns or len(shape) != 4 or shape[3] not in (1, 3) or not math.prod(shape):
            raise InputError(
                f"{key} in {path} is {dtype} of shape {shape}. "
                "Save it as uint8 (images, height, width, 1 or 3 channels), in C order."
            )
        check_sides(shape, f"{key} in {path}")
        if file.tell() + math.prod(shape) != member.file_size:
            raise ValueError(f"{key} is cut short")
        if member.compress_type != zipfile.ZIP_STORED:
            return cached([stamp(path), key], shape, _pieces(file))
        with path.open("rb") as whole:
            whole.seek(member.header_offset)
            skipped = _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack(whole.read(_LOCAL_HEADER.size)))
        return StoredImages(path, shape, member.header_offset + skipped + file.tell())


def _pieces(file: IO[bytes]) -> Iterator[np.ndarray]:
    while piece := file.read(2**24):
        yield np.frombuffer(piece, np.uint8)
