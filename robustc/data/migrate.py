"""How earlier releases listed and split a source. A run keeps the rules that it began with, and so its test images.

Rules 1 drew splits by position, and knew neither HEIC nor colour profiles. Rules 2 drew them by content, but knew no
mirrored or recoloured copies, and no column such as `is_valid`.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from robustc.data.copies.search import plain_copies
from robustc.data.decode import with_copies
from robustc.data.drawing import drawn_by_content, drawn_by_position
from robustc.data.listing import Source, Split
from robustc.data.sources.split_names import is_flag, plain_split
from robustc.manifest import RULES, Rules
from robustc.preprocessing import Preprocessing
from robustc.recipe.schema import Data, is_published

_HEIC = (".heic", ".heif", ".hif")


def listing(source: Source, rules: Rules) -> Source:
    if rules.number == RULES:
        return source
    if any(map(is_flag, source.split_names.values())):
        source = replace(source, train=Split.joined([*source.splits.values()]), val=None, test=None)
    with suppress(UnicodeError):  # a short table in UTF-8 was taken for Windows-1252
        names = [name.encode().decode("cp1252") for name in source.classes]
        if names != source.classes and sorted(names) == (classes := [*rules.classes]):
            source = replace(source.each(lambda split: split.relabel(names, classes, "")), classes=classes)
    if rules.number > 1:
        return source
    unknown = {part: None for part, name in source.split_names.items() if not plain_split(name)}
    return replace(source, **unknown).each(_without_heic)  # type: ignore[arg-type]


def splits(source: Source, options: Data, rules: Rules, preprocessing: Preprocessing, decode: bool) -> Source | None:
    """None under today's rules."""
    if rules.number == RULES:
        return None
    assert source.train is not None
    if rules.number == 1 or is_published(options.source) or (source.val and source.test):
        drawn = drawn_by_position(source, options)
    else:
        files = source.train.is_files
        if options.limit and source.test and files:
            source = replace(source, train=source.train.first(2 * options.limit + 10 * options.val_size))
        source = with_copies(source, preprocessing, decode and not options.limit, plain_copies)
        drawn = source if files else drawn_by_position(source, options)
        if files or np.isin(drawn.splits["val"].copies, drawn.splits["train"].copies).any():
            drawn = drawn_by_content(source, options)
    train, val, test = drawn.splits.values()
    train, val = train.first(options.limit) if options.limit else train, val.first(options.val_size, lazily=True)
    return replace(drawn, train=train, val=val, test=test.first(None, lazily=True))


def extra_copies(extra: np.ndarray, held_out: np.ndarray, rules: Rules) -> np.ndarray | None:
    """Which signatures are those of copies of held-out images. None under today's rules. Rules 1 did not look."""
    if rules.number == RULES:
        return None
    groups = plain_copies(np.concatenate([extra, held_out]))
    return np.isin(groups[: len(extra)], groups[len(extra) :])


def _without_heic(split: Split) -> Split:
    if not split.is_files:
        return split
    return split.take(np.flatnonzero([not str(file).lower().endswith(_HEIC) for file in split.images]))
