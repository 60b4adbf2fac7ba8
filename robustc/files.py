"""Where robustc keeps things, and how it writes them so that a crash never leaves half a file."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import platformdirs

from robustc.errors import InputError
from robustc.windows import folder_problem, patiently

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]  # a short text fits any 8-bit one


def cache_folder(kind: str) -> Path:
    root = os.environ.get("ROBUSTC_CACHE") or platformdirs.user_cache_dir("robustc")
    return Path(root).expanduser().absolute() / kind


@contextmanager
def replacing(path: Path, same: bool = False) -> Iterator[Path]:
    """Give a scratch path that becomes `path` only if the block ends well. Neither may be left open.

    `same` says that any file there has the same content, so that one which Windows will not let go of may stay.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield scratch
        with scratch.open("r+b") as written:
            os.fsync(written.fileno())
        try:
            move(scratch, path)
        except PermissionError:
            if not (same and path.exists()):
                raise
    finally:
        delete(scratch)


def move(source: Path, target: Path) -> None:
    patiently(partial(source.replace, target))


def delete(leftover: Path) -> None:
    """One that is gone already, or cannot go, is no reason to fail."""
    with suppress(OSError):
        patiently(leftover.unlink)


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, document: Any) -> None:
    write_text(path, json.dumps(document, indent=2, allow_nan=False) + "\n")


def read_text(path: Path) -> str:
    """Of a file that a person saved. What is valid UTF-8 is that, unless it has the NULs of UTF-16."""
    from charset_normalizer import from_path

    matches = from_path(path, threshold=1, cp_isolation=_ENCODINGS)
    if not matches:
        raise InputError(f"{path} is not text in a known encoding. Save it as UTF-8.")
    best = min(matches, key=lambda match: "utf_8" not in match.could_be_from_charset or "\0" in str(match))
    return str(best).lstrip("\ufeff")


def read_json(path: Path, cure: str) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        raise InputError(f"{path} is missing or damaged. {cure}") from None


def check_writable(folder: Path, cure: str, room: int = 80) -> None:
    """`room` is the length of the longest path that will be made below it."""
    if problem := folder_problem(folder, room):
        raise InputError(f"{problem} {cure}")
    nearest = next(place for place in (folder, *folder.parents) if place.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"{nearest} is not a folder that can be written to. {cure}")


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def content_key(document: Any) -> str:
    """A short name that changes whenever the JSON-like `document` does."""
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()[:16]
