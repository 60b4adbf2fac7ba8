"""From a recipe's `data` section to its images: list, split, decode, and add any extra ones."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from robustc.console import say
from robustc.data.dataset import Dataset
from robustc.data.decode import Unreadable, decoded, own_shape
from robustc.data.depth import white_level_of
from robustc.data.extra import list_extra, with_extra
from robustc.data.findings import about_training_images
from robustc.data.images import ImageFile
from robustc.data.listing import Source, Split
from robustc.data.sources.kinds import read_source
from robustc.data.split import three_splits
from robustc.errors import InputError
from robustc.manifest import RULES, TODAY, Rules
from robustc.preprocessing import Preprocessing
from robustc.recipe.schema import Data, is_published


def load_dataset(options: Data, rules: Rules = TODAY, can_label: bool = False) -> Dataset:
    """If a teacher `can_label`, the source's own unlabelled images serve where no others are given."""
    source = read_source(options, rules)
    if source.unlabelled and not (options.extra or options.unlabelled) and rules.number == RULES:
        if can_label:
            options = options.model_copy(update={"unlabelled": options.source})
        how = "The teacher will label them." if can_label else "With a teacher, give the source as data.unlabelled too."
        say(f"{len(source.unlabelled):,} images have no label. {how}")
    # A file may have been left without a label because it is broken.
    spare = set(source.unlabelled.images) if source.unlabelled and source.unlabelled.is_files else set()
    # A published set is not searched for copies: its splits are the ones that results are quoted on.
    data, unreadable = readable_dataset(source, options, rules, not is_published(options.source), spare)
    if unreadable:
        say(f"Left out {len(unreadable):,} of the images with no label, which cannot be read.")
    return data


def readable_dataset(
    source: Source, options: Data, rules: Rules, search: bool, spare: set[ImageFile] | None = None
) -> tuple[Dataset, dict[ImageFile, str]]:
    """And why each file was left out. Given `spare` ones, only some of those may be."""
    unreadable: dict[ImageFile, str] = {}
    while True:
        try:
            return _dataset(source, options, rules, search, unreadable), unreadable
        except Unreadable as error:
            unreadable |= error.reasons
            if spare is not None and not unreadable.keys() < spare:
                raise


def _dataset(source: Source, options: Data, rules: Rules, search: bool, without: Collection[ImageFile]) -> Dataset:
    source, warnings = source.each(lambda split: _without(split, without)), list(source.warnings)
    own = source.unlabelled if options.unlabelled == options.source and rules.number == RULES else None
    if extra := own or list_extra(options, source.classes, rules, warnings.append):
        extra = _without(extra, without)
    splits = [*source.splits.values(), *([extra] if extra else [])]
    (size, channels), white_level = own_shape(splits[0]), options.white_level
    if white_level is None and rules.reads_faithfully:
        white_level = white_level_of([file for each in splits if each.is_files for file in each.images])
    shape = options.image_size or size, options.channels or channels
    preprocessing = Preprocessing(*shape, options.fit, white_level, rules.reads_faithfully)

    train, val, test = three_splits(source, options, rules, preprocessing, search, decode=True).splits.values()
    train, val, test = (
        decoded(train, preprocessing, on_disk=True),
        decoded(val, preprocessing),
        decoded(test, preprocessing),
    )
    if search:
        test = replace(test, repeats=np.isin(test.copies, np.concatenate([train.copies, val.copies])))
    data = Dataset(
        source.classes, train, val, test, None, rules, white_level, drew_test=not (source.test or source.val)
    )
    data = replace(data, warnings=warnings + about_training_images(data, source.named))
    return with_extra(data, extra, options, preprocessing) if extra else data


def _without(split: Split, files: Collection[ImageFile]) -> Split:
    if not files or not split.is_files:
        return split
    if not (rest := split.take(np.flatnonzero([file not in files for file in split.images]))):
        raise InputError(
            f"No image of a split can be read, such as {split.images[0]}. Check that they are whole files."
        )
    return rest
