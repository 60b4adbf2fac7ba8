"""Reading a CSV, TSV or text file of image names and labels, as spreadsheets save them."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path

from robustc.data.listing import Source
from robustc.data.sources.columns import NO_LABELS, USUAL_IMAGE, Columns, chosen, named, read_rows, source_of
from robustc.data.sources.files import IMAGE_SUFFIXES
from robustc.data.sources.paths import located
from robustc.errors import InputError, first_line, some_of
from robustc.files import read_text
from robustc.recipe.schema import Data

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
_MOST_MEGABYTES = 500
_SEPARATORS = "\t;,|"
_BETWEEN = re.compile(f'[{_SEPARATORS}"]')
_MOST_ABOVE = 30  # lines, before the header
_SUFFIXES = tuple(IMAGE_SUFFIXES)
_AFTER_A_PATH = re.compile(f"({'|'.join(map(re.escape, _SUFFIXES))}) +", re.IGNORECASE)


def read_table(path: Path, options: Data, expected: Sequence[str]) -> Source:
    columns, first_row = _columns(path, options.label_column == NO_LABELS)
    return with_files(columns, options, path, first_row, expected)


def with_files(columns: Columns, options: Data, path: Path, first_row: int, expected: Sequence[str]) -> Source:
    """For any table that names its images."""
    likely = [name for name, cells in columns.items() if any(map(_names_an_image, cells[:100]))]
    usual = named(likely or list(columns), USUAL_IMAGE)
    usual = [name for name in usual if name.lower() != "id"] or usual
    column = chosen("image_column", options.image_column, usual or likely, list(columns), path)
    rows = read_rows(columns, column, options, path, len(columns[column]), first_row)
    files = located(columns[column], [bool(label) for label in rows.labels], path, first_row)
    return source_of(files, rows, path, expected)


def _columns(path: Path, unlabelled: bool) -> tuple[Columns, int]:
    if path.stat().st_size > _MOST_MEGABYTES * 10**6:
        raise InputError(f"{path} is over {_MOST_MEGABYTES} MB. Keep only the columns of image names and labels.")
    text = read_text(path)
    if not _BETWEEN.search(text):  # a list such as ImageNet's, of a path and a label with a space between
        text = _AFTER_A_PATH.sub("\\1\t", text)
    lines = list(io.StringIO(text, newline=""))
    skipped = _header_line(lines)
    try:
        separator = max(_SEPARATORS, key=lambda each: len(next(csv.reader(lines[skipped:], delimiter=each), [])))
        reader = csv.reader(lines[skipped:], delimiter=separator, skipinitialspace=True, strict=True)
        rows = [[cell.strip("\0").strip() for cell in row] for row in reader]
    except csv.Error as error:
        raise InputError(f"{path} cannot be read ({first_line(error)}). Check its quotes, or save it again.") from None
    if rows and any(map(_names_an_image, rows[0])):  # no header
        rows, skipped = [[f"field {number + 1}" for number in range(len(rows[0]))], *rows], skipped - 1
    if len(rows) < 2 or len(rows[0]) < 2 - unlabelled:
        raise InputError(f"{path} needs a column of image names and one of labels, such as: image,label")
    header = rows[0]
    if twice := sorted({name for name in header if name and header.count(name) > 1}):
        raise InputError(f"{path} has two columns called {some_of(twice)}. Rename one.")
    if long := [number for number, row in enumerate(rows, skipped + 1) if any(row[len(header) :])]:
        raise InputError(
            f"{path} has more cells than columns in row {some_of(long)}. Put names that hold {separator!r} in quotes."
        )
    body = [row for row in rows[1:] if any(row) and row != header]
    columns = {name: [row[place] if place < len(row) else "" for row in body] for place, name in enumerate(header)}
    return {name: cells for name, cells in columns.items() if name or any(cells)}, skipped + 2


def _header_line(lines: list[str]) -> int:
    """Titles and notes may stand above it. A table without a header starts at its first image."""
    cells = [[cell for each in _BETWEEN.split(line) if (cell := each.strip())] for line in lines[:_MOST_ABOVE]]
    first_image = next((row for row, each in enumerate(cells) if any(map(_names_an_image, each))), None)
    above = [row for row, each in enumerate(cells[:first_image]) if each and not each[0].startswith("sep=")]
    several = [row for row in above if len(cells[row]) > 1]
    if usual := [row for row in several if named(cells[row], USUAL_IMAGE)]:
        return usual[0 if first_image is None else -1]
    return next(iter(several or above), first_image or 0)


def _names_an_image(cell: str) -> bool:
    return cell.lower().endswith(_SUFFIXES)
