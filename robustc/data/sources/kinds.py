"""Telling what kind of source a name or a path is, and listing it."""

from collections.abc import Sequence
from pathlib import Path

from robustc.data import migrate
from robustc.data.listing import Source
from robustc.data.sources.archive import MAX_CLASSES, read_archive
from robustc.data.sources.columns import NO_LABELS
from robustc.data.sources.files import files_under, subfolders
from robustc.data.sources.folder import read_folder, read_imagenet100
from robustc.data.sources.groups import with_groups
from robustc.data.sources.layout import holds_images
from robustc.data.sources.public import read_public
from robustc.data.sources.table import TABLE_SUFFIXES, read_table
from robustc.errors import InputError
from robustc.manifest import TODAY, Rules
from robustc.recipe.schema import IMAGENET100_AT, NAMED_SOURCES, Data

_ANNOTATIONS = (".json", ".jsonl", ".xml")
_WORKBOOKS = (".xls", ".xlsx", ".xlsm", ".ods", ".numbers")


def is_table(path: Path) -> bool:
    return (path.is_file() and path.suffix.lower() in TABLE_SUFFIXES) or bool(_parquet_files(path))


def read_source(options: Data, rules: Rules = TODAY, test_only: bool = False, unlabelled: bool = False) -> Source:
    if unlabelled:
        options = options.model_copy(update={"label_column": NO_LABELS})
    source = migrate.listing(_listed(options, rules.classes, test_only), rules)
    if len(source.classes) > MAX_CLASSES:
        raise InputError(f"{options.source} has over {MAX_CLASSES:,} classes. Give one folder or label for each class.")
    return with_groups(source, options.group, options.source) if options.group else source


def _listed(options: Data, expected: Sequence[str], test_only: bool) -> Source:
    name, path = options.source, Path(options.source)
    if name in NAMED_SOURCES:
        return read_public(name)
    if name.startswith(IMAGENET100_AT):
        return read_imagenet100(Path(name.removeprefix(IMAGENET100_AT)))
    if files := _parquet_files(path):
        from robustc.data.sources.parquet import read_parquet  # pyarrow takes a while to import

        return read_parquet(path, files, options, expected)
    if path.is_dir():
        return read_folder(path, options, expected)
    if path.suffix.lower() in _ANNOTATIONS:
        raise InputError(f"{path} is a labelling tool's own format. Export the labels as CSV, or as class folders.")
    if path.suffix.lower() in _WORKBOOKS:
        raise InputError(f"{path} is a workbook. Save its sheet as CSV UTF-8, and give that.")
    return (
        read_table(path, options, expected) if path.suffix.lower() in TABLE_SUFFIXES else read_archive(path, test_only)
    )


def _parquet_files(path: Path) -> list[Path]:
    if path.is_dir() and any(map(holds_images, subfolders(path))):
        return []
    return [file for file in (files_under(path) if path.is_dir() else [path]) if file.suffix.lower() == ".parquet"]
