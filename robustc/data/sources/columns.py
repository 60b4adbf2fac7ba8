"""From a table's columns to labelled images, whatever kind of file the table came in."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from robustc.data.images import ImageFile
from robustc.data.listing import Source, Split
from robustc.data.sources.labels import class_names
from robustc.data.sources.split_names import is_flag, role_of_spare, split_in
from robustc.errors import InputError, near_match, some_of
from robustc.recipe.schema import Data

Columns = dict[str, list[str]]  # the cells as text

NO_LABELS = "\0"  # as the label column, for a table of images that a teacher will label
USUAL_IMAGE = r"(image|img|file|photo|picture)s?(file)?(name|path|id)?|path|id"
_USUAL_LABEL = r"(label|class|category)(name)?|labels|classes|target|y"
_LABELS_OF_TOOLS = r"choices?|groundtruth(label)?"  # Label Studio's and FiftyOne's
_TRUE = ("true", "t", "1", "1.0", "yes", "y", "x", "wahr", "vrai", "verdadero", "vero", "waar")  # as Excel spells it
_USUAL_SPLIT = r"split|set|subset|dataset|partition|usage|phase"
_NOT_LABELS = rf"{_USUAL_SPLIT}|{USUAL_IMAGE}|index|(unnamed|column)\d*|"


class Rows(NamedTuple):
    """Each list has an entry for each row."""

    labels: list[str]  # empty where there is none
    parts: list[str]
    groups: list[str] | None
    split_column: str


def named(columns: Sequence[str], pattern: str) -> list[str]:
    return [name for name in columns if re.fullmatch(pattern, re.sub(r"[\W_]", "", name.lower()))]


def column_called(name: str, columns: Sequence[str]) -> str | None:
    found = [name] if name in columns else [each for each in columns if each.casefold() == name.strip().casefold()]
    return found[0] if len(found) == 1 else None


def chosen(key: str, given: str | None, likely: Sequence[str], columns: Sequence[str], path: Path) -> str:
    """The column that `data.KEY` names or, without that, the only likely one."""
    if given is None and len(likely) == 1:
        return likely[0]
    if given is None:
        raise InputError(
            f"{path} has the columns {some_of(columns, 12)}. Say which holds the {key.removesuffix('_column')}s: "
            f"--set data.{key}=NAME"
        )
    if (found := column_called(given, columns)) is None:
        raise InputError(f"data.{key}: {path} has no column '{given}'. {near_match(given, columns)}")
    return found


def read_rows(columns: Columns, image_column: str, options: Data, path: Path, count: int, first_row: int) -> Rows:
    """`first_row` is the number that the user would give it."""
    group = column_called(options.group, list(columns)) if options.group else None
    if options.group and group is None and "(" not in options.group:
        chosen("group", options.group, [], list(columns), path)
    others = {name: cells for name, cells in columns.items() if name != image_column}
    if options.label_column == NO_LABELS:
        labels = ["any"] * count
    else:
        labels = [unicodedata.normalize("NFC", label) for label in _labels(others, group, options, path, first_row)]
    if group and (blank := [row for row, cell in enumerate(columns[group], first_row) if not cell]):
        raise InputError(f"{path} has no {group} in row {some_of(blank)}. Give every image its group.")
    about_splits = {name: cells for name, cells in others.items() if name != options.label_column}
    parts, split_column = _parts(about_splits, path) or (["train"] * count, "")
    return Rows(labels, parts, columns[group] if group else None, split_column)


def source_of(files: Sequence[ImageFile | None], rows: Rows, path: Path, expected: Sequence[str]) -> Source:
    """In the order of a folder that held the same files, so that both train to the same weights."""
    names = class_names(set(rows.labels), path, expected)
    rows = rows._replace(labels=[names[label] for label in rows.labels])
    kept = [row for row, label in enumerate(rows.labels) if label]
    if not kept:
        raise InputError(f"{path} has no rows with a label. Give each image its class.")
    classes, left_out = sorted({rows.labels[row] for row in kept}), len(files) - len(kept)
    warnings = [f"{path}: left out {left_out:,} of {len(files):,} rows, which have no label."] * bool(left_out)
    waiting = [row for row, file in enumerate(files) if file and not rows.labels[row] and rows.parts[row] == "train"]
    kept.sort(key=lambda row: (rows.labels[row], Path(str(files[row])).parts))
    parts = np.array([rows.parts[row] for row in kept], object)
    if "spare" in parts and (role := role_of_spare(parts)):
        parts[parts == "spare"] = role
    elif "spare" in parts:
        warnings.append(f"{path}: left out {(parts == 'spare').sum():,} rows of a fourth split, such as eval.")
    if is_flag(rows.split_column) and 2 * (held := int((parts != "train").sum())) > len(parts) > held:
        warnings.append(
            f"{path}: its column '{rows.split_column}' holds out {held:,} of {len(parts):,} images from training. "
            "If that column is not about splits, rename it."
        )
    numbers = {name: number for number, name in enumerate(classes)}

    def split_of(chosen: list[int]) -> Split:
        groups = None if rows.groups is None else np.array([rows.groups[row] for row in chosen], object)
        labels = np.array([numbers.get(rows.labels[row], 0) for row in chosen], np.int64)
        return Split(np.array([files[row] for row in chosen], object), labels, groups=groups)

    whole, names = split_of(kept), {"train": rows.split_column} if is_flag(rows.split_column) else {}
    train, val, test = (whole.take(np.flatnonzero(parts == part)) or None for part in ("train", "val", "test"))
    return Source(classes, train, val, test, True, warnings, split_of(waiting) or None, names)


def _labels(columns: Columns, group: str | None, options: Data, path: Path, first_row: int) -> list[str]:
    names = list(columns)
    rest = [name for name in names if name not in (group, *named(names, _NOT_LABELS)) and not is_flag(name)]
    usual = named(names, _USUAL_LABEL) or named(names, _LABELS_OF_TOOLS)
    one_hot = len(rest) > 1 and all({*columns[name]} <= {"0", "1", "0.0", "1.0"} for name in rest)
    if options.label_column or usual or not one_hot:
        return columns[chosen("label_column", options.label_column, usual or rest, names, path)]
    marked = [[name for name, cell in zip(rest, row, strict=True) if cell[0] == "1"] for row in _across(columns, rest)]
    if several := [row for row, each in enumerate(marked, first_row) if len(each) > 1]:
        raise InputError(
            f"{path} marks several classes in row {some_of(several)}. Give each image one class, "
            "or name one column with --set data.label_column=NAME."
        )
    return [each[0] if each else "" for each in marked]


def _across(columns: Columns, names: list[str]) -> list[tuple[str, ...]]:
    return list(zip(*(columns[name] for name in names), strict=True))


def _parts(columns: Columns, path: Path) -> tuple[list[str], str] | None:
    """Each row's split, and the column that says so."""
    for name in named(list(columns), _USUAL_SPLIT):
        parts = {cell: split_in(cell) for cell in set(columns[name])}
        if not any(parts.values()) and name.lower() != "split":
            continue
        if unknown := sorted(repr(cell) for cell, part in parts.items() if part is None):
            raise InputError(
                f"{path} has {some_of(unknown)} in its column '{name}'. Write train, val or test in every row, "
                "or rename the column to have the splits drawn."
            )
        return [str(parts[cell]) for cell in columns[name]], name
    flags = {
        name: part for name in columns if (part := is_flag(name)) and any(it.lower() in _TRUE for it in columns[name])
    }
    if not flags:
        return None
    parts_of_rows = ["val" if "train" in flags.values() else "train"] * len(columns[min(flags)])
    for name, part in flags.items():
        parts_of_rows = [
            part if it.lower() in _TRUE else was for it, was in zip(columns[name], parts_of_rows, strict=True)
        ]
    return parts_of_rows, min(flags)
