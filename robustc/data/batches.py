"""Batches of pixels in [0, 1]. Training images stay on the device as bytes if they fit, and are streamed if not."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from robustc.data.augment import resized_crop, shift_and_flip
from robustc.data.listing import Split
from robustc.recipe.schema import Data

_MOST_OF_FREE_GPU_MEMORY, _COPY_ROWS = 0.4, 1024
_LARGEST_THUMBNAIL, _PHOTO_CROP, _CROP_THAT_SPARES_EDGES = 96, 0.4, 0.9


class Images(NamedTuple):
    x: Tensor
    labels: Tensor
    rows: Tensor  # each image's row in its split


def as_pixels(images: Tensor) -> Tensor:
    """uint8 NHWC to float NCHW. The memory stays channels_last."""
    return images.permute(0, 3, 1, 2).float().div_(255)


def gather(split: Split, rows: np.ndarray, device: torch.device) -> Images:
    images, labels, index = (torch.from_numpy(a).to(device) for a in (split.images[rows], split.labels[rows], rows))
    return Images(as_pixels(images), labels, index)


def in_order(split: Split, batch_size: int, device: torch.device) -> Iterator[Images]:
    for start in range(0, len(split), batch_size):
        yield gather(split, np.arange(start, min(start + batch_size, len(split))), device)


class _Stream:
    """One split's share of each batch. What a step gets depends on the seed and the step alone."""

    def __init__(self, split: Split, count: int, seed: list[int], balance: bool, device: torch.device) -> None:
        self.split, self.count, self.seed, self.balance, self.device = split, count, seed, balance, device
        self.per_pass = max(1, len(split) // count)  # a short last batch would upset the batch statistics
        self._images: Tensor | None = None
        if device.type == "cuda" and split.images.size < _MOST_OF_FREE_GPU_MEMORY * torch.cuda.mem_get_info(device)[0]:
            self._images = torch.empty(split.images.shape, dtype=torch.uint8, device=device)
            for start in range(0, len(split), _COPY_ROWS):
                self._images[start : start + _COPY_ROWS] = torch.tensor(split.images[start : start + _COPY_ROWS])
        self._pass, self._order = -1, np.empty(0, np.int64)

    def draw(self, step: int, rank: int, ranks: int) -> tuple[Tensor, Tensor, Tensor]:
        number, position = divmod(step, self.per_pass)
        if number != self._pass:
            self._pass, self._order = number, self._shuffled(np.random.default_rng([*self.seed, number]))
        rows = self._order[position * self.count : (position + 1) * self.count].reshape(ranks, -1)[rank]
        index = self._sent(rows)
        images = self._sent(self.split.images[rows]) if self._images is None else self._images[index]
        return images, self._sent(self.split.labels[rows]), index

    def _shuffled(self, random: np.random.Generator) -> np.ndarray:
        order, needed = random.permutation(len(self.split)), self.per_pass * self.count
        if not self.balance:
            return np.resize(order, needed)
        labels = self.split.labels[order]
        by_class = np.split(
            order[np.argsort(labels, kind="stable")], np.cumsum(np.unique(labels, return_counts=True)[1])
        )
        each = -(-needed // (len(by_class) - 1))  # the last part is empty
        return random.permutation(np.concatenate([np.resize(rows, each) for rows in by_class[:-1]]))[:needed]

    def _sent(self, array: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(array)
        pinned = self.device.type == "cuda"
        return (tensor.pin_memory() if pinned else tensor).to(self.device, non_blocking=pinned)


def pass_and_share(train: Split, other: Split | None, options: Data) -> tuple[int, float]:
    """The number of images in one pass, and the other images' share of each batch."""
    if other is None or options.extra:
        return len(train), 0 if other is None else options.extra_share
    if options.unlabelled and options.unlabelled_share:
        return len(other), options.unlabelled_share
    return len(train) + len(other), len(other) / (len(train) + len(other))


def least_crop(options: Data, image_size: int) -> float:
    """The smallest share of an image's area that training shows."""
    usual = _PHOTO_CROP if options.fit == "crop" else _CROP_THAT_SPARES_EDGES
    return options.crop or (usual if image_size > _LARGEST_THUMBNAIL else 1.0)


class TrainingBatches:
    """Batch number `step` depends on the seed and the step alone, so a run can resume anywhere."""

    def __init__(
        self,
        train: Split,
        other: Split | None,
        options: Data,
        batch_size: int,
        seed: int,
        device: torch.device,
        rank: int = 0,
        ranks: int = 1,
    ) -> None:
        """`batch_size` is shared between `ranks` processes, and this one gets its own part."""
        self.rank, self.ranks = rank, ranks
        size = train.images.shape[1]
        self.shift, self.flip, self.turn = round(options.shift * size), bool(options.flip), bool(options.turn)
        self.crop = least_crop(options, size)
        epoch, share = pass_and_share(train, other, options)
        own = min(batch_size, epoch) // ranks
        self.batch_size = own * ranks
        self.per_epoch = epoch // self.batch_size
        others = max(round(share * own), other is not None)
        if not (options.extra or (options.unlabelled and options.unlabelled_share)):
            others = min(others, own - 1)  # however few the labelled images are
        self._streams: dict[int, _Stream] = {}  # by the row that each split's images are numbered from
        if others < own:
            self._streams[0] = _Stream(train, (own - others) * ranks, [seed], options.balance, device)
        if other is not None:
            # Unlabelled images have classes to balance only once a teacher has labelled them.
            balance = options.balance and not options.extra and bool(other.labels.any())
            self._streams[len(train)] = _Stream(other, others * ranks, [seed, 1], balance, device)

    def __getitem__(self, step: int) -> Images:
        drawn = [(first, *stream.draw(step, self.rank, self.ranks)) for first, stream in self._streams.items()]
        parts = zip(*((images, labels, rows + first) for first, images, labels, rows in drawn), strict=True)
        images, labels, rows = map(torch.cat, parts)
        if len(drawn) > 1:  # so that any part of the batch holds both kinds
            mixed = torch.randperm(len(rows), device=rows.device)
            images, labels, rows = images[mixed], labels[mixed], rows[mixed]
        if self.crop < 1 or self.turn:
            return Images(resized_crop(as_pixels(images), self.crop, self.flip, self.turn), labels, rows)
        return Images(as_pixels(shift_and_flip(images, self.shift, self.flip)), labels, rows)
