"""Which of a trained head's outputs stands for each of the data's classes."""

import re
import unicodedata
from collections import Counter


def rows_by_name(classes: list[str], labels: list[str]) -> list[int] | None:
    return _each_its_own(classes, _places(labels))


def rows_by_synonym(classes: list[str], labels: list[str]) -> list[int] | None:
    return _each_its_own([*map(bare, classes)], by_synonym(labels))


def _each_its_own(names: list[str], rows: dict[str, int]) -> list[int] | None:
    """None unless each name has an output of its own."""
    found = [rows[name] for name in names if name in rows]
    return found if len(set(found)) == len(names) else None


def out_of_order(classes: list[str], labels: list[str]) -> bool:
    """Whether some class is named by another output than the one in its place."""
    rows = by_synonym(labels)
    return any(rows.get(bare(name), row) != row for row, name in enumerate(classes))


def by_synonym(labels: list[str]) -> dict[str, int]:
    """A name that two outputs share stands for neither."""
    spellings = [{bare(part) for part in (label, *synonyms(label))} for label in labels]
    counts = Counter(name for names in spellings for name in names)
    return {name: row for row, names in enumerate(spellings) for name in names if counts[name] == 1}


def synonyms(label: str) -> list[str]:
    """As in `n01440764 tench, Tinca tinca`."""
    return [part.strip() for part in re.sub(r"^(n\d{8})\s", r"\1,", label).split(",")]


def bare(name: str) -> str:
    """A folder's name cannot hold every sign that a label can, and an accent can be encoded in two ways."""
    return re.sub(r"[\s_/\\:'.-]+", "", unicodedata.normalize("NFC", name.casefold()))


def rows_for(classes: list[str], outputs: int, labels: list[str] | None) -> list[int] | None:
    """By the `labels` that a config states, or by ImageNet's synsets; failing those, in order."""
    labels = labels if labels and len(labels) == outputs else []
    if rows := rows_by_name(classes, labels) or rows_by_synonym(classes, labels):
        return rows
    if outputs == 1000:
        from timm.data import ImageNetInfo

        if rows := rows_by_name(classes, ImageNetInfo("imagenet-1k").label_names()):
            return rows
    return list(range(outputs)) if outputs == len(classes) and not out_of_order(classes, labels) else None


def renamed_classes(classes: list[str], rows: list[int], labels: list[str] | None) -> list[str]:
    """The pairs that were matched only by their place, although the output has a name."""
    if not labels or len(labels) != len(classes) or all(re.fullmatch(r"n\d{8}", name) for name in classes):
        return []
    pairs = [(labels[row], name) for name, row in zip(classes, rows, strict=True)]
    return [
        f"{label!r} as {name!r}"
        for label, name in pairs
        if bare(name) not in map(bare, (label, *synonyms(label)))
        and not re.fullmatch(r"(LABEL_)?\d*", label)  # transformers' placeholders
    ]


def _places(labels: list[str]) -> dict[str, int]:
    """A name that two outputs share, as ImageNet's `crane` is, stands for neither."""
    counts = Counter(labels)
    return {name: row for row, name in enumerate(labels) if counts[name] == 1}
