"""Labelled images, and how they are divided and thinned without unbalancing the classes."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from robustc.classes import rows_by_name, unknown_classes
from robustc.data.stored import StoredImages
from robustc.errors import InputError, some_of


@dataclass(frozen=True)
class Split:
    """`images` is uint8 NHWC, as an array or StoredImages. Until a folder is decoded, it is an array of paths.

    Test images from a Python program may be float32, also from 0 to 255.
    """

    images: np.ndarray | StoredImages
    labels: np.ndarray
    # Each of these is None, or an array with an entry for each image.
    files: Any = None
    groups: Any = None  # by data.group
    signatures: Any = None
    copies: Any = None  # a number that it shares with its copies in any split
    repeats: Any = None  # whether it is a copy of an image that the model has learned from
    originals: Any = None  # the file or array that a test image was resized from

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def is_files(self) -> bool:
        return self.images.dtype == object

    @classmethod
    def joined(cls, parts: Sequence["Split"]) -> "Split":
        columns = ([getattr(part, each.name) for part in parts] for each in fields(cls))
        return cls(*(None if column[0] is None else np.concatenate(column) for column in columns))  # type: ignore[arg-type]

    def take(self, rows: np.ndarray) -> "Split":
        return self._rows(self.images[rows], rows)

    def part(self, rows: np.ndarray) -> "Split":
        """Like `take`, but images on disk stay there."""
        return self._rows(self.images.part(rows), rows) if isinstance(self.images, StoredImages) else self.take(rows)

    def _rows(self, images: Any, rows: np.ndarray | slice) -> "Split":
        labels, *others = (getattr(self, each.name) for each in fields(self)[1:])
        return Split(images, labels[rows], *(None if each is None else each[rows] for each in others))

    def name_of(self, row: int, part: str) -> str:
        return f"{part} {row}" if self.files is None else "/".join(Path(str(self.files[row])).parts[-3:])

    def first(self, count: int | None, lazily: bool = False, order: np.ndarray | None = None) -> "Split":
        """The first images of each class, as they lie or in that `order`. `count` in all, each class spread evenly."""
        order = (_spread(self.labels) if order is None else order[_spread(self.labels[order])])[:count]
        if lazily and isinstance(self.images, StoredImages):
            return self if np.array_equal(order, np.arange(len(self))) else self.part(order)
        if np.array_equal(order, np.arange(len(order))):
            return self._rows(self.images[:count], slice(count))
        return self.take(order)

    def between(self, start: int, end: int) -> "Split":
        rows = np.arange(len(self))[start:end]
        return self if len(rows) == len(self) else self.take(rows)

    def hold_out(self, count: int, seed: int) -> tuple["Split", "Split"]:
        """The rest, and `count` images drawn from the classes in proportion. No class loses its last image."""
        shuffled = np.random.default_rng(seed).permutation(len(self))
        order = shuffled[_spread(self.labels[shuffled])]
        last_of_class = len(order) - 1 - np.unique(self.labels[order][::-1], return_index=True)[1]
        held = np.zeros(len(self), bool)
        held[np.delete(order, last_of_class)[:count]] = True
        return self.take(np.flatnonzero(~held)), self.take(np.flatnonzero(held))

    def relabel(self, own: Sequence[str], wanted: Sequence[str], where: str) -> "Split":
        """Renumber the labels by name, from the list `own` to the list `wanted`."""
        present, labels = np.unique(self.labels, return_inverse=True)
        if (rows := rows_by_name(names := [own[label] for label in present], wanted)) is None:
            raise InputError(
                f"{where} has classes that the model is not trained on: {some_of(unknown_classes(names, wanted))}. "
                f"Rename or remove them; the model's classes are {some_of(wanted, 12)}."
            )
        return replace(self, labels=np.array(rows, np.int64)[labels])

    def marks(self) -> list[str]:
        """A short hash of each image."""
        return [hashlib.sha256(image.tobytes()).hexdigest()[:10] for image in self.images]

    @cached_property
    def fingerprint(self) -> str:
        images = self.images
        pixels = (
            images.digest()
            if isinstance(images, StoredImages)
            else hashlib.sha256(np.ascontiguousarray(images).data).hexdigest()
        )
        digest = hashlib.sha256(f"{self.images.shape}{pixels}".encode())
        digest.update(self.labels.astype("<i8").tobytes())
        return digest.hexdigest()[:16]


@dataclass(frozen=True)
class Source:
    """What a source holds, before any split that it lacks is made."""

    classes: list[str]
    train: Split | None
    val: Split | None
    test: Split | None
    named: bool = True  # False when `classes` are only the labels' numbers
    warnings: list[str] = field(default_factory=list)
    unlabelled: Split | None = None  # training images that nobody has labelled yet
    split_names: dict[str, str] = field(default_factory=dict)  # the folder or column that gave each split

    @property
    def splits(self) -> dict[str, Split]:
        parts = {"train": self.train, "val": self.val, "test": self.test}
        return {part: split for part, split in parts.items() if split is not None}

    def each(self, change: Callable[[Split], Split]) -> "Source":
        train, val, test = (None if split is None else change(split) for split in (self.train, self.val, self.test))
        return replace(self, train=train, val=val, test=test)


def _spread(labels: np.ndarray) -> np.ndarray:
    """An order in which every prefix holds the classes in proportion, however the images were sorted."""
    counts = np.bincount(labels)
    by_class = np.argsort(labels, kind="stable")
    rank = np.empty(len(labels))
    rank[by_class] = np.arange(len(labels)) - np.repeat(np.cumsum(counts) - counts, counts)
    return np.argsort((rank + 0.5) / counts[labels], kind="stable")
