"""What in a data set would make its figures mislead, in words."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from robustc.data.dataset import Dataset
from robustc.data.listing import Split
from robustc.errors import some_of

WORTH_A_WARNING = 0.02  # of a split's images; fewer copies move a figure by less than its interval
_DARK = 24  # of 255
_LOOKED_AT = 64


def about_training_images(data: Dataset, named: bool) -> list[str]:
    found = [_too_dark(data.train), *_about_classes(data, named)]
    if data.train.copies is not None:
        copied = np.isin(data.val.copies, data.train.copies)
        if copied.mean() > WORTH_A_WARNING:
            found.append(
                f"{copied.sum():,} of {len(copied):,} validation images are copies of training images, so the choice "
                "of epoch favours learning by heart. 'robustc data' shows them."
            )
        conflicts = [group for group in duplicates(data) if in_conflict(group)]
        if sum(map(len, conflicts)) > WORTH_A_WARNING * len(data.train):
            found.append(about_conflicts(conflicts, data))
    return [each for each in found if each]


def about_test_images(test: Split, classes: Sequence[str], whole: bool = True) -> list[str]:
    """`whole` is for a test split that is meant to cover the model's classes."""
    found, present = [], np.unique(test.labels)
    if len(present) == 1 and len(test) > 1:
        found.append(
            f"The test images are all of one class, {classes[present[0]]}, so a model that always says so is perfect. "
            "Add test images of the others."
        )
    elif whole and len(present) < len(classes):
        missing = np.delete(np.array(classes, object), present).tolist()
        found.append(f"There are no test images of {some_of(missing)}, so the figures say nothing of them.")
    if test.repeats is not None and test.repeats.mean() > WORTH_A_WARNING:
        found.append(about_repeats(test))
    return found


def about_repeats(test: Split) -> str:
    rows = np.flatnonzero(test.repeats)
    return (
        f"{len(rows):,} of {len(test):,} test images are copies of training images"
        f"{', and are left out of the figures' * (len(rows) < len(test))}: "
        f"{some_of([test.name_of(row, 'image') for row in rows[:3]])}{' and more' * (len(rows) > 3)}."
    )


def about_conflicts(conflicts: list[list[tuple[str, int, int]]], data: Dataset) -> str:
    one_of_each = {label: data.splits[part].name_of(row, part) for part, row, label in conflicts[0]}
    example = " and ".join(f"{name} ({data.classes[label]})" for label, name in list(one_of_each.items())[:2])
    return f"Copies of one picture have different labels, in {len(conflicts):,} cases, such as {example}. Keep one."


def duplicates(data: Dataset) -> list[list[tuple[str, int, int]]]:
    """Each set of copies, as their splits, rows and labels."""
    sizes, groups = np.bincount(np.concatenate([split.copies for split in data.splits.values()])), defaultdict(list)
    for part, split in data.splits.items():
        for row in np.flatnonzero(sizes[split.copies] > 1).tolist():
            groups[split.copies[row]].append((part, row, int(split.labels[row])))
    return list(groups.values())


def in_conflict(group: list[tuple[str, int, int]]) -> bool:
    return len({label for _, _, label in group}) > 1


def _about_classes(data: Dataset, named: bool) -> list[str]:
    found, counts = [], np.bincount(data.train.labels, minlength=len(data.classes))
    if empty := [name for name, count in zip(data.classes, counts, strict=True) if not count]:
        from_one = " Labels must be numbered from 0, not from 1." * (not named and empty == ["0"])
        found.append(f"There are no training images of {some_of(empty)}, which the model will never say.{from_one}")
    spellings = defaultdict(list)
    for name in data.classes:
        spellings[" ".join(name.casefold().split())].append(repr(name))
    # Single letters differ by case on purpose.
    if alike := [" and ".join(names) for plain, names in spellings.items() if len(names) > 1 and len(plain) > 1]:
        found.append(f"These are taken to be different classes: {some_of(alike, 3, '; ')}. Respell any that are one.")
    return found


def _too_dark(images: Split) -> str | None:
    brightest = max(int(images.images[row].max()) for row in range(0, len(images), max(1, len(images) // _LOOKED_AT)))
    if brightest >= _DARK:
        return None
    cure = "Save pixels from 0 to 255, not as 0 or 1." if brightest <= 1 else "With over 8 bits, set data.white_level."
    return f"The images are nearly black: they reach only {brightest} of 255, so an attack can erase them. {cure}"
