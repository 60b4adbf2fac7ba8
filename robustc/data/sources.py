"""From a recipe's `data` section to training, validation and test images."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from robustc.data.dataset import Dataset
from robustc.data.decode import decoded, own_shape, signed
from robustc.data.depth import white_level_of
from robustc.data.drawing import drawn_by_content, drawn_by_position
from robustc.data.duplicates import copy_groups
from robustc.data.findings import about_training_images
from robustc.data.images import ImageFile
from robustc.data.kinds import is_published, read_source
from robustc.data.others import list_others, with_others
from robustc.data.splits import Source, Split
from robustc.errors import InputError
from robustc.manifest import FIRST_RULES, RULES
from robustc.preprocessing import Preprocessing
from robustc.recipe.schema import Data


def load_dataset(options: Data, rules: int = RULES) -> Dataset:
    """A published set is not searched for copies: its splits are the ones that results are quoted on."""
    return dataset_of(read_source(options, rules), options, rules, search=not is_published(options.source))


def dataset_of(source: Source, options: Data, rules: int, search: bool, without: Collection[ImageFile] = ()) -> Dataset:
    source, drew_test = source.each(lambda split: _without(split, without)), not (source.test or source.val)
    source, warnings = as_for_training(source, options, rules), list(source.warnings)
    if other := list_others(options, source.classes, rules, warnings.append):
        other = _without(other, without)
    assert source.train is not None
    (size, channels), white_level = own_shape(source.train), options.white_level
    if white_level is None and rules > FIRST_RULES:
        splits = [*source.splits.values(), *([other] if other else [])]
        white_level = white_level_of([file for each in splits if each.images.dtype == object for file in each.images])
    shape = options.image_size or size, options.channels or channels
    preprocessing = Preprocessing(*shape, options.fit, white_level, profiles=rules > FIRST_RULES)

    train, val, test = three_splits(source, options, preprocessing, search, decode=True)
    train, val, test = (
        decoded(train, preprocessing, on_disk=True),
        decoded(val, preprocessing),
        decoded(test, preprocessing),
    )
    if search:
        test = replace(test, repeats=np.isin(test.copies, np.concatenate([train.copies, val.copies])))
    data = Dataset(source.classes, train, val, test, None, rules, white_level, drew_test=drew_test)
    data = replace(data, warnings=warnings + about_training_images(data, source.named))
    return with_others(data, other, options, preprocessing) if other else data


def as_for_training(source: Source, options: Data, rules: int) -> Source:
    """With the splits that need no look at the pixels."""
    if source.train is None:
        raise InputError(f"{options.source} has no train/ folder. Add one, or give a folder of class folders.")
    if len(np.unique(source.train.labels)) < 2:
        raise InputError(f"{options.source} has training images of one class only. A classifier needs two or more.")
    if source.test is None:  # the ImageNet layout, whose val/ is what results are quoted on
        source = replace(source, test=source.val, val=None)
    return drawn_by_position(source, options) if rules == FIRST_RULES or is_published(options.source) else source


def three_splits(
    source: Source, options: Data, preprocessing: Preprocessing, search: bool, decode: bool = False
) -> tuple[Split, Split, Split]:
    """With `search` they carry signatures and copies. With `decode`, files read for those are decoded on the way."""
    train = source.train
    assert train is not None
    files = train.images.dtype == object
    if source.val and source.test:  # only those that will be used are read
        source = _as_many_as_wanted(source, options)
        source = _with_copies(source, preprocessing, decode and files) if search else source
    else:
        if options.limit and source.test and files:
            source = replace(source, train=train.first(2 * options.limit + 10 * options.val_size))
        source = _with_copies(source, preprocessing, decode and files and not options.limit)
        # Arrays do not grow a file at a time, so they keep their exact proportions unless that parts two copies.
        drawn = None if files else drawn_by_position(source, options)
        if not (drawn and drawn.train and drawn.val) or np.isin(drawn.val.copies, drawn.train.copies).any():
            drawn = drawn_by_content(source, options)
        source = _as_many_as_wanted(drawn, options)
    train, val, test = source.splits.values()
    return train, val, test


def _without(split: Split, files: Collection[ImageFile]) -> Split:
    if not files or split.images.dtype != object:
        return split
    if not (rest := split.take(np.flatnonzero([file not in files for file in split.images]))):
        raise InputError(
            f"No image of a split can be read, such as {split.images[0]}. Check that they are whole files."
        )
    return rest


def _as_many_as_wanted(source: Source, options: Data) -> Source:
    train, val, test = source.splits.values()
    train = train.first(options.limit) if options.limit else train
    return replace(
        source, train=train, val=val.first(options.val_size, lazily=True), test=test.first(None, lazily=True)
    )


def _with_copies(source: Source, preprocessing: Preprocessing, decode: bool) -> Source:
    source = source.each(
        lambda split: decoded(split, preprocessing, on_disk=True) if decode else signed(split, preprocessing)
    )
    splits = source.splits.values()
    groups = copy_groups(np.concatenate([split.signatures for split in splits]))
    parts = iter(np.split(groups, np.cumsum([len(split) for split in splits])))
    return source.each(lambda split: replace(split, copies=next(parts)))
