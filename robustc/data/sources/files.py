"""Which files in a folder are images, and which are clutter."""

from collections.abc import Callable, Iterator
from pathlib import Path

from robustc.console import warn
from robustc.errors import some_of

IMAGE_SUFFIXES = {".avif", ".bmp", ".gif", ".heic", ".heif", ".hif", ".jfif", ".jpe", ".jpeg", ".jpg", ".pgm", ".png"}
IMAGE_SUFFIXES |= {".ppm", ".tif", ".tiff", ".webp"}
_UNREAD = {".cr2", ".cr3", ".nef", ".arw", ".dng", ".raf", ".orf", ".jxl", ".jp2", ".dcm", ".exr"}
_CLUTTER = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information")


def visible(folder: Path) -> list[Path]:
    children = (child for child in folder.iterdir() if not child.name.startswith(".") and child.name not in _CLUTTER)
    return sorted(children, key=lambda child: child.name)


def subfolders(folder: Path) -> list[Path]:
    return [child for child in visible(folder) if child.is_dir()]


def is_image(file: Path) -> bool:
    return file.suffix.lower() in IMAGE_SUFFIXES


def images_under(folder: Path, tell: Callable[[str], None] = warn) -> list[Path]:
    files = list(files_under(folder))
    if unsupported := [file.name for file in files if file.suffix.lower() in _UNREAD]:
        tell(f"{folder}: left out {some_of(unsupported)}. Convert them to JPEG or PNG to use them.")
    return [file for file in files if is_image(file)]


def files_under(folder: Path, seen: set[Path] | None = None) -> Iterator[Path]:
    seen = {folder.resolve().parent} if seen is None else seen
    if folder.resolve() not in seen:  # a link may lead back up
        seen.add(folder.resolve())
        for child in visible(folder):
            yield from files_under(child, seen) if child.is_dir() else [child]
