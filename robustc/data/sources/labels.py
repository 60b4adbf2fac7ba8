"""Labels that are no classes: the marks of images that nobody has labelled, and cells that hold several labels."""

import json
import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from robustc.errors import InputError

_SEPARATORS = ("|", ";", ",", " ", "+")


def means_unlabelled(name: str, expected: Sequence[str]) -> bool:
    """As CVAT's `no_label`, FiftyOne's `_unlabeled` and Roboflow's `Unlabeled` do."""
    return name not in expected and bool(re.fullmatch(r"_?(no[-_ ]?label|unlabell?ed)", name.lower()))


def class_names(cells: Collection[str], path: Path, expected: Sequence[str]) -> dict[str, str]:
    """The class that each of a table's distinct labels stands for, which is empty if there is none."""
    if set(cells) <= {*expected, ""}:
        return {cell: cell for cell in cells}
    lists = {cell: _listed(cell) for cell in cells}
    names = {cell: "" if not each or means_unlabelled(each[0], expected) else each[0] for cell, each in lists.items()}
    if several := [cell for cell, each in lists.items() if len(each) > 1] or _joined(set(names.values())):
        raise InputError(
            f"{path} gives an image several labels, as in '{min(several)[:80]}'. A classifier gives one. "
            "Keep one label for each image, or give each combination a name of its own, such as rust_and_scab."
        )
    numbers = {name.removesuffix(".0") for name in names.values()} - {""}
    if numbers == {"-1", "0", "1"}:
        raise InputError(f"In {path}, -1 could be a class or mean no label. Rename the class, or empty those cells.")
    if len(numbers) > 2 and "-2" not in numbers:  # neither -1 against 1, nor a scale around 0
        return {cell: "" if name in ("-1", "-1.0") else name for cell, name in names.items()}
    return names


def _listed(cell: str) -> list[str]:
    """Label Studio writes several choices as JSON, and pandas writes a list as Python does."""
    if cell.startswith(("[", "{")):
        for text in (cell, cell.replace("'", '"')):
            with suppress(ValueError, KeyError, RecursionError):
                value = json.loads(text)
                if isinstance(value := value["choices"] if isinstance(value, dict) else value, list):
                    return [str(each) for each in value]
    return [cell]


def _joined(names: set[str]) -> list[str]:
    """Those that are made of other labels."""
    found = []
    for separator in _SEPARATORS:
        parts = {name: frozenset(part.strip() for part in name.split(separator)) - {""} for name in names}
        parts = {name: each for name, each in parts.items() if len(each) > 1}
        uses = Counter(part for each in parts.values() for part in each)
        # No name holds these two by chance, so one part that turns up elsewhere is enough.
        shared = {part for part in uses if uses[part] > 1 or part in names} if separator in "|;" else set()
        found += [name for name, each in parts.items() if each <= names or each & shared]
    return found
