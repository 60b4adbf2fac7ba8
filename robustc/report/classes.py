"""A report class by class: which are weakest, and what each is taken for."""

from collections import defaultdict
from typing import NamedTuple

from robustc.console import percent
from robustc.report.records import ClassFigures, Diagnostics

_MOST_TAKEN_FOR, _FEWEST_ROWS = 3, 25


class Mistake(NamedTuple):
    true: str
    said: str
    images: int


def mistakes(diagnostics: Diagnostics, kind: str) -> list[Mistake]:
    """The commonest first. `kind` is clean or attacked."""
    names, pairs = diagnostics.classes, sorted(diagnostics.confusion[kind], key=lambda pair: -pair[2])
    return [Mistake(names[true], names[said], count) for true, said, count in pairs if true != said]


def matrix(diagnostics: Diagnostics, kind: str) -> list[list[int]]:
    counts = [[0] * len(diagnostics.classes) for _ in diagnostics.classes]
    for true, said, count in diagnostics.confusion[kind]:
        counts[true][said] = count
    return counts


def taken_for(diagnostics: Diagnostics) -> dict[str, str]:
    """For each class that is ever mistaken under attack, words like "Orange (9), Lemon (4), others (2)"."""
    by_class = defaultdict(list)
    for each in mistakes(diagnostics, "attacked"):
        by_class[each.true].append(each)
    words = {}
    for name, found in by_class.items():
        named = [f"{each.said} ({each.images:,})" for each in found[:_MOST_TAKEN_FOR]]
        others = sum(each.images for each in found[_MOST_TAKEN_FOR:])
        words[name] = ", ".join(named + [f"others ({others:,})"] * bool(others))
    return words


def weakest(diagnostics: Diagnostics) -> list[ClassFigures]:
    """All that tie for the lowest robust accuracy, or none if every class does."""
    lowest = min(row.robust for row in diagnostics.per_class)
    tied = [row for row in diagnostics.per_class if row.robust == lowest]
    return tied if len(tied) < len(diagnostics.per_class) else []


def about_the_weakest(diagnostics: Diagnostics) -> str:
    if not (tied := weakest(diagnostics)):
        return f"Every class has a robust accuracy of {percent(diagnostics.per_class[0].robust)}."
    if len(tied) == 1:
        return f"The weakest class under attack is {tied[0].name}, at {percent(tied[0].robust)}."
    names = ", ".join(row.name for row in tied)
    return f"{len(tied):,} classes tie as the weakest under attack, at {percent(tied[0].robust)}: {names}."


def ranked(diagnostics: Diagnostics) -> tuple[list[ClassFigures], list[ClassFigures]]:
    """From the weakest up: those to show at once, which never split a tie for the weakest, and the rest."""
    rows = sorted(diagnostics.per_class, key=lambda row: (row.robust, row.clean))
    shown = max(_FEWEST_ROWS, len(weakest(diagnostics)))
    return rows[:shown], rows[shown:]
