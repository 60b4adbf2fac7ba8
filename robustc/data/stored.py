"""Images that stay on disk. Only the rows that are asked for are ever in memory."""

import copy
import hashlib
import math
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from filelock import FileLock, Timeout

from robustc.files import cache_folder, content_key, delete, replacing, write_text

_CHUNK_BYTES = 2**25
Stamp = tuple[str, int, str]  # a name, the size in bytes, and the rest. It changes when the file does.


def stamp(path: Path) -> Stamp:
    """Files out of an archive may share their size and time, and swap places. Which file it is then tells."""
    try:
        status = path.stat()
    except OSError:  # a broken link, which decoding names
        return str(path), 0, ""
    return str(path), status.st_size, f"{status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"


@contextmanager
def writing(path: Path) -> Iterator[IO[bytes]]:
    """A large file in the cache. What a killed process left half written goes first: no one holds its lock."""
    path.parent.mkdir(parents=True, exist_ok=True)
    for partial in (*path.parent.glob(".*.pixels.*.partial"), *path.parent.glob(".*.files.*.partial")):
        with suppress(Timeout), FileLock(path.with_name(f"{partial.name[1:].rsplit('.', 2)[0]}.lock"), timeout=0):
            delete(partial)
    with FileLock(f"{path}.lock"), replacing(path, same=True) as scratch, scratch.open("wb") as file:
        yield file


class StoredImages:
    """Reads like a uint8 NHWC array, whose bytes begin at `offset` in a file."""

    dtype = np.dtype(np.uint8)
    _rows: np.ndarray | None = None  # of the whole, in a part
    _owner: "StoredImages | None" = None

    def __init__(self, path: Path, shape: tuple[int, ...], offset: int = 0) -> None:
        self.shape, self.size = shape, math.prod(shape)
        self._offset, self._key = offset, content_key([stamp(path), shape, offset])
        self._file = path.open("rb")  # held, so that emptying the cache cannot end a run
        weakref.finalize(self, self._file.close)
        self._whole = shape

    def part(self, rows: np.ndarray) -> "StoredImages":
        """Those rows, which stay on disk."""
        part = copy.copy(self)
        part._owner = self  # whose end closes the file
        part._rows = rows if self._rows is None else self._rows[rows]
        part.shape = (len(rows), *self.shape[1:])
        part.size, part._key = math.prod(part.shape), content_key([self._key, rows.tolist()])
        return part

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> np.ndarray:
        # Mapped anew each time: one lasting map would come to hold the whole file.
        return np.array(self._map()[rows if self._rows is None else self._rows[rows]])

    def __iter__(self) -> Iterator[Any]:
        return (image for chunk in self.chunks() for image in chunk)

    def mapped(self) -> np.ndarray:
        """As an array. A part is first written to a file of its own."""
        return (self if self._rows is None else cached(self._key, self.shape, self.chunks()))._map()

    def _map(self) -> np.ndarray:
        # Read-only, since the system sets memory aside for the whole of a map that could be written to.
        return np.memmap(self._file, self.dtype, "r", self._offset, self._whole)

    def chunks(self) -> Iterator[np.ndarray]:
        rows = max(1, _CHUNK_BYTES * len(self) // self.size)
        return (self[start : start + rows] for start in range(0, len(self), rows))

    def digest(self) -> str:
        """The hash of the pixels. It is remembered, since a large file takes minutes to read."""
        note = cache_folder("decoded") / f"{self._key}.sha256"
        with suppress(OSError):
            return note.read_text("ascii")
        digest = hashlib.sha256()
        for chunk in self.chunks():
            digest.update(chunk.data)
        write_text(note, digest.hexdigest())
        return digest.hexdigest()


def cached(key: Any, shape: tuple[int, ...], images: Iterable[np.ndarray]) -> StoredImages:
    """The images that `key` stands for. `images` is read, a part at a time, only if they are not in the cache."""
    path = cache_folder("decoded") / f"{content_key([key, shape])}.pixels"
    if stamp(path)[1] != math.prod(shape):
        with writing(path) as file:
            file.writelines(part.tobytes() for part in images)
    return StoredImages(path, shape)


def recalled(key: Any) -> np.ndarray | None:
    with suppress(OSError, ValueError, EOFError):
        return np.load(_array_file(key), "r", allow_pickle=False)
    return None


def remembered(key: Any, make: Callable[[], np.ndarray], again: bool = False) -> np.ndarray:
    """The array that `key` stands for. It is made only if the cache lacks it."""
    if again or (array := recalled(key)) is None:
        array = make()
        with replacing(_array_file(key), same=True) as scratch, scratch.open("wb") as file:
            np.save(file, array, allow_pickle=False)
    return array


def _array_file(key: Any) -> Path:
    return cache_folder("decoded") / f"{content_key(key)}.npy"
