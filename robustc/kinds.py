"""What kind of model a name is, told without torch."""

import os
from functools import lru_cache
from pathlib import Path
from typing import Any

from robustc.errors import InputError
from robustc.manifest import ModelCard
from robustc.recipe.locate import absolute, is_location
from robustc.recipe.robust_weights import ROBUST
from robustc.recipe.schema import FOREIGN
from robustc.runs import Run, open_run
from robustc_export.card import read_card
from robustc_export.description import CARD_KEY, Description
from robustc_export.targets import SUFFIXES, target_of

RUN, EXPORT, OTHER = "run", "export", "other"
TEACHER = "teacher"  # as --transfer-from or --fallback
_WEIGHTS = ("config.json", "model.safetensors", "pytorch_model.bin")


def kind_of(source: Any) -> str:
    """A run, a file that robustc exported, or any other. What is not there is refused."""
    if not is_location(source):
        return OTHER
    path, is_graph = absolute(source), Path(source).suffix.lower() in SUFFIXES
    if path.is_dir():
        return OTHER if not Run(path).started and any((path / name).exists() for name in _WEIGHTS) else RUN
    if not path.exists() and (is_graph or not os.fspath(source).lower().startswith((*FOREIGN, ROBUST))):
        raise InputError(f"{source} was not found. Give a run folder, a model's file, timm/NAME or hf:OWNER/NAME.")
    return EXPORT if is_graph and CARD_KEY in _metadata(path, path.stat().st_mtime_ns) else OTHER


def card_of(source: Any) -> ModelCard | None:
    """Only robustc's own models have one."""
    if (kind := kind_of(source)) != EXPORT:
        return open_run(source).manifest() if kind == RUN else None
    path = absolute(source)
    return read_card(Description.read(_metadata(path, path.stat().st_mtime_ns), path), path)


@lru_cache
def _metadata(path: Path, _changed: int) -> dict[str, str]:
    return target_of(path).describe(path).metadata
