"""All that a run needs to go on, in one file that is replaced whole."""

import json
import zlib
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors
from torch import Tensor

from robustc.console import warn
from robustc.errors import InputError
from robustc.files import delete, move
from robustc.networks.store import save_tensors, snapshot
from robustc.runs import Run

_NEWEST, _PREVIOUS = "last.safetensors", "previous.safetensors"

Tensors = dict[str, dict[str, Tensor]]


@dataclass
class Counters:
    step: int = 0
    seconds: float = 0.0
    best_epoch: int | None = None
    history: list[dict[str, Any]] = field(default_factory=list)  # one entry per finished epoch
    warnings: list[str] = field(default_factory=list)


def newest_checkpoint(run: Run) -> Path:
    return run.checkpoint_folder / _NEWEST


def save_checkpoint(run: Run, tensors: Tensors, counters: Counters) -> None:
    newest = newest_checkpoint(run)
    if newest.exists():
        move(newest, run.checkpoint_folder / _PREVIOUS)
    flat = snapshot({f"{group}/{name}": part for group, members in tensors.items() for name, part in members.items()})
    text = json.dumps(asdict(counters))
    save_tensors(newest, flat, {"counters": text, "crc32": _checksum(flat, text)})


def load_checkpoint(run: Run) -> tuple[Tensors, Counters] | None:
    """The newest checkpoint that is whole, or None if none was written."""
    paths = [path for name in (_NEWEST, _PREVIOUS) if (path := run.checkpoint_folder / name).exists()]
    for path in paths:
        try:
            with safetensors.safe_open(path, "pt") as file:
                flat = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118 - not a dict
                text, checksum = file.metadata()["counters"], file.metadata()["crc32"]
            whole = checksum == _checksum(flat, text)
        except (safetensors.SafetensorError, KeyError, TypeError):
            whole = False
        if not whole:
            warn(f"{path} is damaged.")
            continue
        tensors: Tensors = {}
        for key, tensor in flat.items():
            group, _, name = key.partition("/")
            tensors.setdefault(group, {})[name] = tensor
        if path != paths[0]:  # or the next save would push the good one out
            move(path, paths[0])
        return tensors, Counters(**json.loads(text))
    if paths:
        raise InputError(f"No checkpoint in {run.checkpoint_folder} can be read. Delete that folder to train anew.")
    return None


def _checksum(flat: dict[str, Tensor], counters: str) -> str:
    """safetensors itself notices a cut-off file, but not a changed byte."""
    crc = zlib.crc32(counters.encode())
    for name, tensor in sorted(flat.items()):
        crc = zlib.crc32(tensor.numpy().data, zlib.crc32(f"{name} {list(tensor.shape)}".encode(), crc))
    return f"{crc:08x}"


def tidy_checkpoints(run: Run) -> None:
    """Keep only the last one, once the run has no more use for a spare, and clear what a kill left half written."""
    for path in [run.checkpoint_folder / _PREVIOUS, *run.path.rglob(".*.partial")]:
        delete(path)
