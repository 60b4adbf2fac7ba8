"""`data.group`: the patient, part or video that each image comes from."""

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from robustc.data.listing import Source, Split
from robustc.errors import InputError, some_of


def with_groups(source: Source, pattern: str, where: str) -> Source:
    """Taken from the file names, unless a table's column has given them."""

    def grouped(split: Split) -> Split:
        if split.groups is not None:
            return split
        if not split.is_files:
            raise InputError(f"data.group needs file names or a table, and {where} has neither. Unset it.")
        groups = groups_in_names(split.images, pattern)
        if unmatched := [str(file) for file in split.images[groups == ""]]:
            raise InputError(f"data.group, {pattern}, does not match {some_of(unmatched, 3)}. Make it fit every name.")
        return replace(split, groups=groups)

    source = source.each(grouped)
    for (one, first), (other, second) in combinations(source.splits.items(), 2):
        if shared := sorted({*first.groups} & {*second.groups}):
            raise InputError(
                f"{where} has the groups {some_of(shared)} in both {one} and {other}, which flatters the figures. "
                "Move each group into one split, or give the images without splits to have them drawn."
            )
    return source


def groups_in_names(files: Iterable[Any], pattern: str) -> np.ndarray:
    """Empty where a name does not match."""
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise InputError(f"data.group, {pattern}, is no regular expression ({error}). Write it like ^(.+)_") from None
    if not expression.groups:
        raise InputError(
            f"data.group, {pattern}, needs brackets around the part of a file name that is the group. "
            "For patient7_2.jpg, write ^(.+)_"
        )
    matches = (expression.search(Path(file.name).name) for file in files)
    return np.array([(match and match[1]) or "" for match in matches], object)
