"""Finding a network's tensors in a file, with no code run."""

import pickle
import struct
import warnings
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import torch
from torch import Tensor

from robustc.errors import InputError, first_line, some_of
from robustc.networks.inert_pickle import load_inert
from robustc.networks.renaming import Tensors

# In order of preference. A stored run reads its teacher's file again, so this order may only grow at its end.
_NESTS = ("state_dict", "model_state_dict", "model", "net", "state_dict_ema", "model_ema", "ema")
_CLASS_KEYS = ("classes", "class_names", "class_to_idx", "idx_to_class", "id2label", "label2id")
_DEEPEST = 3  # as in {"state": {"model": ...}}
_DAMAGE = (
    *(safetensors.SafetensorError, pickle.UnpicklingError, zipfile.BadZipFile, struct.error, AssertionError),
    *(RuntimeError, OSError, EOFError, LookupError, ValueError, TypeError, AttributeError, OverflowError, MemoryError),
)


class WeightFile(NamedTuple):
    tensors: Tensors
    metadata: dict[str, str]
    choice: str | None = None  # says which set was taken, if the file holds several
    labels: list[str] | None = None  # the name of each output, if the script saved them


def read_weight_file(path: Path) -> WeightFile:
    try:
        if path.suffix.lower() == ".safetensors":
            with safetensors.safe_open(path, "pt") as file:
                saved: Any = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 - not a dict
                metadata = file.metadata() or {}
        else:
            saved, metadata = _unpickled(path), {}
    except _DAMAGE as error:
        raise InputError(f"{path} cannot be read ({first_line(error)}). Give a whole file of weights.") from None
    if _is_weights(saved):
        return WeightFile(_named(saved), metadata, labels=_labels(saved))
    sets = _sets_in(saved)
    # A stored run reads its teacher's file again, so the sets at the top come before any deeper one.
    near = [key for key in sets if "." not in key] or list(sets)
    named = (key for nest in _NESTS for key in near if nest in key.split("."))
    taken = next(named, near[0] if len(near) == 1 else None)
    if taken is None:
        problem = f"holds several sets of weights ({some_of(near)})" if sets else "does not hold plain tensors"
        raise InputError(f"{path} {problem}. Save model.state_dict() alone, best as safetensors.")
    others = [repr(key) for key in sets if key != taken and 2 * len(sets[key]) > len(sets[taken])]
    choice = f"took the weights under {taken!r}, not {some_of(others)}"
    return WeightFile(_named(sets[taken]), metadata, choice if others else None, _labels(saved))


def _sets_in(saved: Any, depth: int = 1) -> dict[str, dict[Any, Any]]:
    sets: dict[str, dict[Any, Any]] = {}
    for key, value in saved.items() if isinstance(saved, dict) else ():
        if _is_weights(value):
            sets[str(key)] = value
        elif depth < _DEEPEST and "optim" not in str(key).lower():
            sets |= {f"{key}.{inner}": each for inner, each in _sets_in(value, depth + 1).items()}
    return sets


def _labels(saved: dict[Any, Any]) -> list[str] | None:
    for names in (saved.get(key) for key in _CLASS_KEYS):
        if isinstance(names, dict):
            by_row = {str(row): name for name, row in names.items()} | {str(row): name for row, name in names.items()}
            names = [by_row.get(str(row)) for row in range(len(names))]
        if isinstance(names, list | tuple) and names and all(isinstance(name, str) for name in names):
            return list(names)
    return None


def _unpickled(path: Path) -> Any:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Detected pickle protocol")
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:  # a training script's arguments, scheduler or the like
        return load_inert(path)


def _is_weights(saved: Any) -> bool:
    """A script may have put its epoch and the like straight into the state dict."""
    if not isinstance(saved, dict) or not (tensors := _named(saved)):
        return False
    return len(tensors) == len(saved) or (len(tensors) > len(saved) / 2 and any("." in name for name in tensors))


def _named(tensors: dict[Any, Tensor]) -> Tensors:
    return {str(name): tensor for name, tensor in tensors.items() if isinstance(tensor, Tensor)}
