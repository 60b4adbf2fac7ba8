"""`data.extra` and `data.unlabelled`: more images to learn from, of which none may give away a held-out one."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from robustc.console import progress, say
from robustc.data import migrate
from robustc.data.copies.search import copied_from
from robustc.data.dataset import Dataset
from robustc.data.decode import decoded, signatures_of, signed
from robustc.data.listing import Source, Split
from robustc.data.sources.files import images_under
from robustc.data.sources.groups import groups_in_names
from robustc.data.sources.kinds import is_table, read_source
from robustc.data.sources.large_archive import read_large_archive
from robustc.data.sources.layout import split_folders
from robustc.data.stored import remembered
from robustc.errors import InputError
from robustc.manifest import Rules
from robustc.preprocessing import Preprocessing
from robustc.recipe.schema import Data

_AT_ONCE = 50_000
_WORTH_A_WARNING = 0.05  # of the held-out images


def list_extra(options: Data, classes: list[str], rules: Rules, tell: Callable[[str], None]) -> Split | None:
    name = options.extra or options.unlabelled
    if name is None:
        return None
    path, table = Path(name), is_table(Path(name))
    if path.is_file() and not table:
        return read_large_archive(path, classes if options.extra else None)
    if options.unlabelled and path.is_dir() and not table and not split_folders(path, loosely=False):
        if not (paths := images_under(path, tell)):
            raise InputError(f"{name} holds no images. Give data.unlabelled a folder with JPEG, PNG or other images.")
        loose = Split(np.array(paths, dtype=object), np.zeros(len(paths), np.int64))
        return migrate.listing(Source([], loose, None, None), rules).train
    # A table is taken to have the source's columns.
    keys = options.model_copy(update={"source": name}) if table else Data(source=name, class_level=options.class_level)
    source = read_source(keys, rules._replace(classes=tuple(classes)), unlabelled=not options.extra)
    for warning in source.warnings:
        tell(warning)
    if source.train is None:
        raise InputError(f"{name} has no train/ folder. Add one, or give a folder of class folders.")
    if options.extra:
        return source.train.relabel(source.classes, classes, name)
    return replace(source.train, labels=np.zeros(len(source.train), np.int64))


def with_extra(data: Dataset, other: Split, options: Data, preprocessing: Preprocessing) -> Dataset:
    """Without the held-out files, their copies and their groups."""
    name, held_out, warnings = options.extra or options.unlabelled, [data.val, data.test], data.warnings
    if other.is_files and data.test.files is not None:
        files = {*data.val.files, *data.test.files}
        other = other.take(np.flatnonzero([file not in files for file in other.images]))
    if other and options.group and other.is_files and (other.groups is not None or "(" in options.group):
        groups = groups_in_names(other.images, options.group) if other.groups is None else other.groups
        held_groups = {*data.val.groups, *data.test.groups}
        other = other.take(np.flatnonzero([group not in held_groups for group in groups]))
    if other:
        other = decoded(other, preprocessing, on_disk=True)
    if (
        other
        and data.rules.draws_by_content
        and (copies := _copies_of(held_out, other, preprocessing, data.rules)).any()
    ):
        text = f"{name}: left out {copies.sum():,} of {len(other):,} images, which are copies of held-out ones."
        if copies.sum() > _WORTH_A_WARNING * sum(map(len, held_out)):
            warnings = [*warnings, text]
        else:
            say(text)
        other = other.part(np.flatnonzero(~copies))
    if not other:
        raise InputError(f"{name} holds only test and held-out images. Give others.")
    return replace(data, other=other, warnings=warnings)


def _copies_of(held_out: list[Split], other: Split, preprocessing: Preprocessing, rules: Rules) -> np.ndarray:
    """A part at a time, since generated images come by the million."""

    def search() -> np.ndarray:
        theirs, found = np.concatenate([signed(split, preprocessing).signatures for split in held_out]), []
        with progress("Looking for copies of held-out images", len(other)) as advance:
            for start in range(0, len(other), _AT_ONCE):
                rows = np.arange(start, min(start + _AT_ONCE, len(other)))
                if other.signatures is None:
                    few = np.array_split(rows, -(-len(rows) * preprocessing.size**2 // 2**23))
                    own = np.concatenate([signatures_of(other.images[each]) for each in few])
                else:
                    own = other.signatures[rows]
                earlier = migrate.extra_copies(own, theirs, rules)
                found.append(copied_from(own, theirs) if earlier is None else earlier)
                advance(len(rows))
        return np.concatenate(found)

    return remembered(
        ["copies of held-out images", rules.number, [split.fingerprint for split in (*held_out, other)]], search
    )
