"""What runs a model: NumPy pixels in, NumPy logits out."""

import importlib
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from robustc.errors import InputError
from robustc_export.description import Description


class Runtime(Protocol):
    description: Description
    name: str  # what really runs it, and where

    def logits(self, pixels: np.ndarray) -> np.ndarray: ...


class NoDeviceError(InputError):
    """The file may be sound, but this machine lacks the kind of device that it runs on."""


def read_device(device: str) -> tuple[str, int]:
    """Its kind (auto, cpu or cuda) and number."""
    kind, _, number = device.partition(":")
    if kind == "mps":  # only PyTorch uses Apple's GPU
        return "cpu", 0
    if kind not in ("auto", "cpu", "cuda") or (number and not number.isdecimal()):
        raise InputError(f"'{device}' is not a device. Use auto, cpu, mps, cuda or cuda:N.")
    return kind, int(number or 0)


def cpu_only(path: Path, device: str) -> None:
    if read_device(device)[0] == "cuda":
        raise InputError(f"{path} runs on the CPU here. Use --device auto, or the .onnx file.")


def import_extra(module: str, title: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(f"{title} is not installed. In robustc's folder run: pip install '.[{extra}]'") from None
