"""The tensors of a `torch.save` file that also holds objects which torch will not load safely.

Nothing that the file names is imported or called. Dicts and tensors are rebuilt here, and all else is skipped.
"""

import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor

_DTYPES = {
    "FloatStorage": torch.float32,
    "DoubleStorage": torch.float64,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C


class _Absorbing(type):
    """Accepts whatever a pickle does to an object, and does nothing."""

    def _ignore(cls, *_: Any, **__: Any) -> Any:
        return cls

    __call__ = __setitem__ = __setstate__ = append = extend = add = _ignore


class Skipped(metaclass=_Absorbing):
    """Stands for any class, function or instance. It is itself a class, since dill builds classes while loading."""

    def __new__(cls, *_: Any, **__: Any) -> Any:
        return cls


def _tensor(storage: Any, offset: int, size: tuple[int, ...], stride: tuple[int, ...], *_: Any) -> Any:
    return storage.as_strided(size, stride, offset) if isinstance(storage, Tensor) else Skipped


def _parameter(tensor: Any, *_: Any) -> Any:
    return tensor


_REBUILT = {
    ("collections", "OrderedDict"): OrderedDict,
    ("torch._utils", "_rebuild_tensor_v2"): _tensor,
    ("torch._utils", "_rebuild_parameter"): _parameter,
}


class _Reader(pickle.Unpickler):
    """Leaves each storage empty, in `storages`: its bytes come after the pickle."""

    def __init__(self, file: IO[bytes], room: int = 0) -> None:
        super().__init__(file, encoding="latin1")
        self.storages: dict[str, Tensor] = {}
        self.room = room

    def find_class(self, module: str, name: str) -> Any:
        return (
            _DTYPES.get(name, Skipped) if module in ("torch", "torch.cuda") else _REBUILT.get((module, name), Skipped)
        )

    def persistent_load(self, saved: Any) -> Any:
        if saved[0] != "storage":
            return Skipped
        _, dtype, key, _, count, *view = saved
        if not isinstance(dtype, torch.dtype) or any(view):
            raise ValueError("it holds a kind of tensor that weights do not have")
        if key not in self.storages:
            self.room -= count * dtype.itemsize
            if count < 0 or self.room < 0:
                raise ValueError("it is shorter than its tensors")
            self.storages[key] = torch.zeros(count, dtype=dtype)
        return self.storages[key]


def load_inert(path: Path) -> Any:
    with path.open("rb") as file:
        zipped = file.read(2) == b"PK"
        file.seek(0)
        return _from_zip(file) if zipped else _from_legacy(file, path.stat().st_size)


def _from_zip(file: IO[bytes]) -> Any:
    with zipfile.ZipFile(file) as archive:
        root = archive.namelist()[0].partition("/")[0]
        with archive.open(f"{root}/data.pkl") as pickled:
            reader = _Reader(pickled, sum(member.file_size for member in archive.infolist()))
            saved = reader.load()
        for key, storage in reader.storages.items():
            with archive.open(f"{root}/data/{key}") as member:
                _fill(storage, member)
    return saved


def _from_legacy(file: IO[bytes], size: int) -> Any:
    """As torch wrote before 1.6: three pickles of headers, the content, the storages' order, and then their bytes."""
    if _Reader(file).load() != _LEGACY_MAGIC:
        raise ValueError("torch.save did not write it")
    _Reader(file).load()
    _Reader(file).load()
    reader = _Reader(file, size)
    saved, order = reader.load(), _Reader(file).load()
    if sorted(order) != sorted(reader.storages):
        raise ValueError("some of its tensors have no values")
    for key in order:
        file.read(8)  # its length, which the pickle gave too
        _fill(reader.storages[key], file)
    return saved


def _fill(storage: Tensor, file: Any) -> None:
    if storage.nbytes and file.readinto(storage.view(torch.uint8).numpy()) != storage.nbytes:
        raise ValueError("it is shorter than its tensors")
