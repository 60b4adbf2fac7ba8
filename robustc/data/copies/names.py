"""Copies that an augmenting tool has marked by their names, however little of the picture they kept."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from robustc.data.listing import Source, Split

_CHANGE = r"(?:aug(?:mented)?|[hv]?flip(?:ped)?|mirror(?:ed)?|rot(?:ated?)?|blur(?:red)?|noisy)"
_MARKED = [
    re.compile(r"(.+)\.rf\.[0-9a-f]{32}"),  # Roboflow
    re.compile(r".+?_original_(.+)\.\w+_[0-9a-f-]{36}"),  # Augmentor
    re.compile(rf"(.*?\d.*?)(?:[-_ ]+{_CHANGE}[-_ ]?-?\d*)+"),  # `side_mirror_3` has no number of its own
]
_MOST_COPIES = 32  # a name that more files share, such as `2023_aug_`, means something else


def firsts_by_name(files: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each file, the first with its folder and label that is made from the same original."""
    paths, families = [Path(str(file)) for file in files], defaultdict(list)
    originals = [next((found[1] for each in _MARKED if (found := each.fullmatch(path.stem))), None) for path in paths]
    marked, firsts = set(originals), np.arange(len(files))
    for row, (path, label, original) in enumerate(zip(paths, labels.tolist(), originals, strict=True)):
        if original or path.stem in marked:
            families[path.parent, label, original or path.stem].append(row)
    for rows in (rows for rows in families.values() if len(rows) <= _MOST_COPIES):
        firsts[rows] = rows[0]
    return firsts


def held_out(source: Source) -> Split:
    """The images to score a model on. Any that are named as copies of the source's training images are marked."""
    test = source.test or source.val or source.train
    assert test is not None
    if not source.train or source.train is test or not test.is_files:
        return test
    folders = {Path(str(file)).parent for file in test.images}
    beside = source.train.take(np.flatnonzero([Path(str(file)).parent in folders for file in source.train.images]))
    both = Split.joined([beside, test])
    copied = firsts_by_name(both.images[:], both.labels)[len(beside) :] < len(beside)
    return replace(test, repeats=copied) if copied.any() else test
