"""Finding the files that a table names: beside it or, by the ends of their paths, in the folders below it."""

import os
import re
import unicodedata
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from robustc.data.sources.files import images_under
from robustc.errors import InputError, some_of

_SERVED = re.compile(r"^/data/(local-files/\?d=|upload/)")  # by Label Studio, which also marks each upload's name
_UPLOAD_MARK = re.compile(r"^[0-9a-f]{8}-")
Parts = tuple[str, ...]


def located(names: list[str], needed: list[bool], table: Path, first_row: int) -> list[Path | None]:
    """A file that is not `needed` may be missing."""
    tree, missing, written_as = _Tree(table), [], dict[Path, Parts]()
    files: list[Path | None] = []
    for row, (name, must) in enumerate(zip(names, needed, strict=True), first_row):
        found, folders = tree.matches(name) if name else [], _parts(name)[:-1]
        if must and len(found) > 1:
            raise InputError(f"{table}, row {row}: '{name}' could be {some_of(found, 2, ' or ')}. Write its path.")
        # Two rows that name different folders do not mean one file.
        other = written_as.setdefault(found[0], folders) if must and found else folders
        if must and (not found or (other and folders and other[-1] != folders[-1])):
            missing.append(f"'{name[:200]}' (row {row})" + (f" or its namesake in {other[-1]}/" if found else ""))
        files.append(found[0] if len(found) == 1 else None)
    if missing:
        raise InputError(
            f"{table} names images that are not in or below {table.parent}: {some_of(missing, 3)}. "
            "Write paths from that folder, or remove those rows."
        )
    return files


class _Tree:
    def __init__(self, table: Path) -> None:
        self._table = table

    def matches(self, name: str) -> list[Path]:
        beside = self._table.parent / name.replace("\\", "/")
        if os.path.isfile(beside):  # noqa: PTH113  Path.is_file raises on a name that is too long
            return [beside]
        (files, folders), parts = self._index, _parts(unquote(_SERVED.sub("", name)) if _SERVED.match(name) else name)
        if parts and parts[-1:] not in files and _SERVED.match(name):
            parts = (_UPLOAD_MARK.sub("", parts[-1]),)
        start = next((start for start in range(len(parts)) if parts[start:] in files), None)
        # With cat/7.png gone, dog/7.png is not it. Another machine's folders do not exist here at all.
        if start is None or (start == len(parts) - 1 > 0 and parts[-2] in folders):
            return []
        found = files[parts[start:]]
        # Kaggle's train.csv goes with train/, and test/ may use the same names.
        return [file for file in found if file.parent.name.startswith(self._table.stem)] or found

    @cached_property
    def _index(self) -> tuple[dict[Parts, list[Path]], set[str]]:
        """Each file under every ending of its path, with its suffix and without. And the names of their folders."""
        files, folders, root = defaultdict(list), set(), self._table.parent
        for file in images_under(root, tell=lambda _: None):
            *above, name = _parts(f"{root.name}/{file.relative_to(root).as_posix()}")
            folders.update(above[1:][-1:])
            for start in range(len(above) + 1):
                for last in (name, name.rpartition(".")[0]):
                    files[(*above[start:], last)].append(file)
        return dict(files), folders


def _parts(path: str) -> Parts:
    """Windows and macOS take either case, and spell accents differently."""
    return tuple(filter(None, re.split(r"[/\\]", unicodedata.normalize("NFC", path).casefold())))
