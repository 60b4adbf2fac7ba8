"""Dividing a listed source into training, validation and test images."""

import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from robustc.data import migrate
from robustc.data.decode import signatures_of, with_copies
from robustc.data.drawing import drawn_by_content, drawn_by_position
from robustc.data.listing import Source, Split
from robustc.errors import InputError
from robustc.manifest import Rules
from robustc.preprocessing import Preprocessing
from robustc.recipe.schema import Data, is_published


def three_splits(
    source: Source,
    options: Data,
    rules: Rules,
    preprocessing: Preprocessing,
    search: bool = False,
    decode: bool = False,
) -> Source:
    """With `search` they carry signatures and copies. With `decode`, files read for those are decoded on the way."""
    if source.train is None:
        raise InputError(
            f"{options.source} has no train/ folder or training rows. Add some, or give it without splits."
        )
    if len(np.unique(source.train.labels)) < 2:
        raise InputError(f"{options.source} has training images of one class only. A classifier needs two or more.")
    if source.test is None:  # the ImageNet layout, whose val/ is what results are quoted on
        source = replace(source, test=source.val, val=None)
    train = source.splits["train"]
    decode, published = decode and train.is_files, is_published(options.source)
    if earlier := migrate.splits(source, options, rules, preprocessing, decode):
        source = earlier
    elif published or (source.val and source.test):  # only the images that will be used are read
        source = _as_many_as_wanted(drawn_by_position(source, options), options)
    else:
        if options.limit and source.test and train.is_files:
            source = replace(source, train=sampled(train, 2 * options.limit + 10 * options.val_size))
        source = with_copies(source, preprocessing, decode and not options.limit)
        return _as_many_as_wanted(drawn_by_content(source, options), options)
    return with_copies(source, preprocessing, decode) if search else source


def sampled(images: Split, count: int | None, source: str = "") -> Split:
    """A fixed draw from all over each class, since neighbours are often alike.

    A published `source` is shuffled already, and results are quoted on its first images.
    """
    if count is None or count >= len(images) or (is_published(source) and not images.is_files and images.files is None):
        return images.first(count, lazily=True)
    if (files := images.images if images.is_files else images.files) is None:
        draws = (signatures_of(images.images) if images.signatures is None else images.signatures)["key"]
    else:
        names = (f"{label}/{Path(str(file)).name}" for label, file in zip(images.labels, files, strict=True))
        draws = np.array([zlib.crc32(name.encode(errors="replace")) for name in names])
    return images.first(count, order=np.argsort(draws, kind="stable"))


def _as_many_as_wanted(source: Source, options: Data) -> Source:
    train, val, test = source.splits.values()
    return replace(
        source,
        train=sampled(train, options.limit, options.source) if options.limit else train,
        val=sampled(val, options.val_size, options.source),
        test=sampled(test, None),
    )
