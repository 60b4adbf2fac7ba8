"""Which of a model's outputs stands for each of the data's classes, in training as in evaluation."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

IMAGENET_CLASSES = 1000


class Match(NamedTuple):
    rows: list[int]  # the output for each of the data's classes
    by: Literal["name", "order", "number"]


def match_classes(
    classes: Sequence[str], labels: Sequence[str], names_only: bool = False, also: Sequence[str] = ()
) -> Match | None:
    """`labels` has one for each output, empty if that has no name. They may `also` go by others, such as ImageNet's.

    The order is the last resort, and may not go against any name.
    """
    if rows := rows_by_name(classes, labels) or rows_by_name(classes, also):
        return Match(rows, "name")
    named = _by_synonym(labels)
    in_order = len(labels) == len(classes) and all(named.get(_bare(it), row) == row for row, it in enumerate(classes))
    return Match(list(range(len(classes))), "order") if in_order and not names_only else None


def rows_by_name(classes: Sequence[str], labels: Sequence[str]) -> list[int] | None:
    """As they are spelled or, failing that, by any synonym. None unless each class has an output of its own."""
    exact = _unshared([{label} for label in labels])
    for names, rows in ((classes, exact), ([*map(_bare, classes)], _by_synonym(labels))):
        found = [rows[name] for name in names if name in rows]
        if len(set(found)) == len(names):
            return found
    return None


def known_rows(classes: Sequence[str], labels: Sequence[str]) -> dict[int, int]:
    """By its place, the output of each class that has one."""
    exact, named = _unshared([{label} for label in labels]), _by_synonym(labels)
    rows = (exact.get(name, named.get(_bare(name))) for name in classes)
    return {place: row for place, row in enumerate(rows) if row is not None}


def unknown_classes(classes: Sequence[str], labels: Sequence[str]) -> list[str]:
    """Those to blame when there is no match."""
    known = known_rows(classes, labels)
    return [name for place, name in enumerate(classes) if place not in known] or list(classes)


def usable_labels(labels: Sequence[str] | None, outputs: int) -> list[str]:
    """Empty ones in place of transformers' placeholders, and of a list that is not for these outputs."""
    if not labels or len(labels) != outputs or all(re.fullmatch(r"(LABEL_\d+)?", label) for label in labels):
        return [""] * outputs
    return list(labels)


def renamed_classes(classes: Sequence[str], rows: list[int], labels: Sequence[str] | None) -> list[str]:
    """The pairs that were matched only by their place, although the output has a name."""
    if not labels or len(labels) != len(classes) or all(re.fullmatch(r"n\d{8}", name) for name in classes):
        return []
    return [
        f"{labels[row]!r} as {name!r}"
        for name, row in zip(classes, rows, strict=True)
        if rows_by_name([name], [labels[row]]) is None and not re.fullmatch(r"(LABEL_)?\d*", labels[row])
    ]


def natural_order(classes: Sequence[str]) -> list[int]:
    """Each class's output if they were sorted as timm sorts them, with 2 before 10."""

    def key(name: str) -> list[int | str]:
        return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name.lower())]

    ordered = {name: row for row, name in enumerate(sorted(classes, key=key))}
    return [ordered[name] for name in classes]


def short_name(label: str) -> str:
    parts = _synonyms(label)
    return parts[1] if len(parts) > 1 and re.fullmatch(r"n\d{8}", parts[0]) else label


def _by_synonym(labels: Sequence[str]) -> dict[str, int]:
    return _unshared([{_bare(part) for part in (label, *_synonyms(label))} for label in labels])


def _unshared(spellings: list[set[str]]) -> dict[str, int]:
    """A name that two outputs share, as ImageNet's `crane` is, stands for neither."""
    counts = Counter(name for names in spellings for name in names)
    return {name: row for row, names in enumerate(spellings) for name in names if name and counts[name] == 1}


def _synonyms(label: str) -> list[str]:
    """As in `n01440764 tench, Tinca tinca`."""
    return [part.strip() for part in re.sub(r"^(n\d{8})\s", r"\1,", label).split(",")]


def _bare(name: str) -> str:
    """A folder's name cannot hold every sign that a label can, and an accent can be encoded in two ways."""
    return re.sub(r"[\s_/\\:'.-]+", "", unicodedata.normalize("NFC", name.casefold()))
