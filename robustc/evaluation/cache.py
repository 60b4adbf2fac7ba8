"""How far an attack has come, kept in the cache so that no evaluation does again what an earlier one did."""

import zipfile
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from robustc import attacks
from robustc.files import cache_folder, content_key, file_hash, replacing


@dataclass
class Progress:
    """A stage is one round of one attack."""

    fell_at: np.ndarray  # the stage at which each image was fooled
    predictions: np.ndarray  # under the attack that worked, if one did
    stages: int = 0  # that are done
    batches: int = 0  # that are done of the next
    seconds: float = 0  # spent on the present attack


@dataclass(frozen=True)
class CacheEntry:
    """Its key stands for everything that led up to this attack, so suites that begin alike share their first ones."""

    key: str

    @classmethod
    def first(cls, *conditions: Any) -> "CacheEntry":
        return cls(content_key([_attack_code(), *conditions]))

    def then(self, *attack: Any) -> "CacheEntry":
        return CacheEntry(content_key([self.key, *attack]))

    @property
    def _file(self) -> Path:
        return cache_folder("evaluations") / f"{self.key}.npz"

    def read(self) -> Progress | None:
        with suppress(OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile), np.load(self._file) as saved:
            return Progress(**{name: part if part.ndim else part.item() for name, part in saved.items()})
        return None

    def write(self, progress: Progress) -> None:
        # Losing the entry, to a read-only cache say, is no reason to lose the evaluation.
        with suppress(OSError), replacing(self._file) as scratch, scratch.open("wb") as file:
            np.savez(file, **asdict(progress))


@cache
def _attack_code() -> list[str]:
    """A mended attack must not be answered with the old one's result, even under one version number."""
    return [version("robustc"), *map(file_hash, sorted(Path(attacks.__file__).parent.glob("*.py")))]
