"""Bringing a split to one size and channel count. Files are decoded once, into a cache, with their signatures."""

import statistics
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import numpy as np

from robustc.console import progress
from robustc.cores import decoding_threads
from robustc.data.copies.names import firsts_by_name
from robustc.data.copies.search import Finder, copy_groups, joined
from robustc.data.copies.signatures import SIGNATURE, signature_of
from robustc.data.images import (
    UNREADABLE,
    ImageFile,
    fitted,
    from_array,
    open_image,
    read_image,
    stamp_of,
    why_unreadable,
)
from robustc.data.listing import Source, Split
from robustc.data.stored import Stamp, StoredImages, cached, remembered
from robustc.errors import InputError, some_of
from robustc.preprocessing import Preprocessing

_SMALLEST, _LARGEST_BY_DEFAULT = 8, 224
_FILES_AT_ONCE = 256


class Unreadable(InputError):
    def __init__(self, reasons: dict[ImageFile, str]) -> None:
        self.reasons = reasons
        listed = some_of(sorted(f"{file}: {reason}" for file, reason in reasons.items()), 10, "\n  ")
        super().__init__(f"These images cannot be read. Replace or remove them:\n  {listed}")


def own_shape(split: Split) -> tuple[int, int]:
    """The size and channel count to use when the recipe gives none."""
    if not split.is_files:
        side, channels = min(split.images.shape[1:3]), split.images.shape[3]
    else:
        sides = []
        for path in split.images[:: max(1, len(split) // 64)]:
            with suppress(*UNREADABLE), open_image(path) as image:  # decoding names the unreadable ones
                sides.append(min(image.size))
        side, channels = statistics.median_low(sides or [_SMALLEST]), 3
    return min(max(side, _SMALLEST), _LARGEST_BY_DEFAULT), channels


def decoded(split: Split, preprocessing: Preprocessing, on_disk: bool = False) -> Split:
    """With `on_disk`, images that come from a file are not mapped into memory."""
    images, shape = split.images, (len(split), *preprocessing.shape, preprocessing.channels)
    if images.dtype == object:
        stamps, signatures = [*map(stamp_of, images)], np.zeros(len(split), SIGNATURE)
        pixels = cached([preprocessing, stamps], shape, _decode(np.asarray(images), stamps, preprocessing, signatures))
        if signatures["key"].any():  # they were made on the way
            remembered(_signatures_key(stamps, preprocessing), lambda: signatures)
        split, images = _with_signatures_of_files(split, stamps, preprocessing), pixels
    elif images.shape != shape and isinstance(images, StoredImages):
        resized = (fitted(from_array(image), preprocessing) for image in images)
        images = cached([preprocessing, images.digest()], shape, resized)
    elif images.shape != shape:
        each = (fitted(from_array(image), preprocessing) for image in images)
        images = np.fromiter(each, np.dtype((np.uint8, shape[1:])), len(split))
    return replace(split, images=images.mapped() if isinstance(images, StoredImages) and not on_disk else images)


def signed(split: Split, preprocessing: Preprocessing) -> Split:
    """With its signatures. Files that have none yet are read for that, and stay paths."""
    if split.signatures is not None:
        return split
    if split.is_files:
        return _with_signatures_of_files(split, [*map(stamp_of, split.images)], preprocessing)
    return replace(split, signatures=remembered(["signatures", split.fingerprint], lambda: signatures_of(split.images)))


def with_copies(source: Source, preprocessing: Preprocessing, decode: bool, find: Finder | None = None) -> Source:
    """Each image gets a number that it shares with its copies. With `decode`, files are read only once for both."""
    source = source.each(lambda it: decoded(it, preprocessing, on_disk=True) if decode else signed(it, preprocessing))
    splits = list(source.splits.values())
    groups = find(np.concatenate([split.signatures for split in splits])) if find else copies_among(splits)
    parts = iter(np.split(groups, np.cumsum([len(split) for split in splits])))
    return source.each(lambda split: replace(split, copies=next(parts)))


def copies_among(splits: list[Split]) -> np.ndarray:
    """By their pixels or their names. They must be `signed`."""
    groups = copy_groups(np.concatenate([split.signatures for split in splits]))
    if any(split.files is None for split in splits):
        return groups
    files, labels = (np.concatenate([getattr(split, name) for split in splits]) for name in ("files", "labels"))
    return joined(groups, np.arange(len(groups)), firsts_by_name(files, labels))


def signatures_of(pixels: np.ndarray | StoredImages) -> np.ndarray:
    return np.fromiter((signature_of(from_array(image))[()] for image in pixels), SIGNATURE, len(pixels))


def _with_signatures_of_files(split: Split, stamps: list[Stamp], preprocessing: Preprocessing) -> Split:
    def read() -> np.ndarray:
        signatures = np.zeros(len(split), SIGNATURE)
        deque(_decode(np.asarray(split.images), stamps, preprocessing, signatures, fit=False), maxlen=0)
        return signatures

    return replace(split, files=split.images, signatures=remembered(_signatures_key(stamps, preprocessing), read))


def _signatures_key(stamps: list[Stamp], preprocessing: Preprocessing) -> list[object]:
    return ["signatures", preprocessing.white_level, preprocessing.profiles, stamps]


def _decode(
    files: np.ndarray,
    stamps: list[Stamp],
    preprocessing: Preprocessing,
    signatures: np.ndarray,
    fit: bool = True,
) -> Iterator[np.ndarray]:
    """Each file's pixels. `signatures` is filled in."""
    reasons, nothing = {}, np.empty(0, np.uint8)

    def read(row: int) -> np.ndarray:
        try:
            image = read_image(files[row], preprocessing)
            signatures[row] = signature_of(image, stamps[row][1])
            return fitted(image, preprocessing) if fit else nothing
        except UNREADABLE as error:
            reasons[files[row]] = why_unreadable(error)
            return nothing

    with (
        ThreadPoolExecutor(decoding_threads()) as pool,
        progress("Decoding images", len(files)) as advance,
    ):
        for start in range(0, len(files), _FILES_AT_ONCE):
            yield from pool.map(read, part := range(len(files))[start : start + _FILES_AT_ONCE])
            advance(len(part))
    if reasons:
        raise Unreadable(reasons)
