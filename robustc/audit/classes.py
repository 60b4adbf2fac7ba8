"""Which of a foreign model's outputs stands for each of the data's classes."""

import re
from typing import NamedTuple

from robustc.errors import InputError, some_of
from robustc.models.class_rows import bare, by_synonym, out_of_order, rows_by_name, rows_by_synonym, synonyms

_IMAGENET = 1000
_IN_ORDER = "The model's outputs are in this order"


class Matched(NamedTuple):
    rows: list[int]  # the output for each of the data's classes
    names: list[str]  # of every output
    how: str
    by_order: bool  # and not by name


def match_classes(classes: list[str], named: bool, outputs: int, labels: list[str] | None, given: bool) -> Matched:
    """`labels` name the outputs, and were `given` by the user or stated by the model."""
    if given and labels and len(labels) != outputs:
        raise InputError(f"--classes has {len(labels):,} names, and the model has {outputs:,} outputs. Name each.")
    if not labels or len(labels) != outputs or all(re.fullmatch(r"(LABEL_\d+)?", label) for label in labels):
        labels = labels if given else None  # transformers' placeholders
    names = labels or _imagenet(outputs) or [str(row) for row in range(outputs)]
    rows, how = _rows(classes, named, outputs, names if labels or outputs == _IMAGENET else [], given)
    names = [_shortened(name) for name in names]
    for name, row in zip(classes, rows, strict=True) if named else ():
        names[row] = name
    return Matched(rows, names, how, how.startswith(_IN_ORDER))


def _rows(classes: list[str], named: bool, outputs: int, labels: list[str], given: bool) -> tuple[list[int], str]:
    if not named:
        if len(classes) > outputs:
            raise InputError(f"The labels run up to {len(classes) - 1}, and the model has only {outputs:,} outputs.")
        return list(range(len(classes))), "Label 0 is the model's first output, label 1 its second, and so on."
    rows = rows_by_name(classes, labels) or rows_by_synonym(classes, labels)
    if rows is None and outputs == _IMAGENET and not given:
        rows = rows_by_synonym(classes, _imagenet(outputs) or [])
    if rows:
        among = f" Any of the other {outputs - len(rows):,} counts as a wrong answer." * (outputs > len(rows))
        return rows, f"The classes are matched to the model's outputs by name.{among}"
    if outputs == len(classes) and not given and not out_of_order(classes, labels):
        theirs = f", although it calls them {some_of(labels)}" * bool(labels)
        return list(range(outputs)), f"{_IN_ORDER}: {some_of(classes, 12)}{theirs}."
    if not given and all(name.isdecimal() and int(name) < outputs for name in classes):
        return [int(name) for name in classes], "Each class is named by the number of the model's output."
    known_as = by_synonym(labels)
    unknown = [name for name in classes if bare(name) not in known_as] or classes
    known = f"Its outputs are {some_of([_shortened(label) for label in labels])}. " if labels else ""
    raise InputError(
        f"None of the model's {outputs:,} outputs is known to be {some_of(unknown)}. {known}"
        "Name every output, in order, with --classes, or rename the data's classes."
    )


def _imagenet(outputs: int) -> list[str] | None:
    if outputs != _IMAGENET:
        return None
    from timm.data import ImageNetInfo

    info = ImageNetInfo("imagenet-1k")
    return [f"{synset}, {info.label_name_to_description(synset, detailed=False)}" for synset in info.label_names()]


def _shortened(label: str) -> str:
    parts = synonyms(label)
    return parts[1] if len(parts) > 1 and re.fullmatch(r"n\d{8}", parts[0]) else label


def by_number(classes: list[str]) -> list[int]:
    """Each class's output if they were sorted as timm sorts them, with 2 before 10."""

    def key(name: str) -> list[int | str]:
        return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name.lower())]

    ordered = {name: row for row, name in enumerate(sorted(classes, key=key))}
    return [ordered[name] for name in classes]
