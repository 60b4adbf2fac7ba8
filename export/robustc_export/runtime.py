"""What runs a model: NumPy pixels in, NumPy logits out."""

import importlib
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from robustc.devices import read_device
from robustc.errors import InputError
from robustc_export.description import Description


class Runtime(Protocol):
    description: Description
    name: str  # what really runs it, and where

    def logits(self, pixels: np.ndarray) -> np.ndarray: ...


class NoDeviceError(InputError):
    """The file may be sound, but this machine lacks the kind of device that it runs on."""


def cpu_only(path: Path, device: str) -> None:
    if read_device(device)[0] == "cuda":
        raise InputError(f"{path} runs on the CPU here. Use --device auto, or the .onnx file.")


def import_extra(module: str, title: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(f"{title} is not installed. In robustc's folder run: pip install '.[{extra}]'") from None
