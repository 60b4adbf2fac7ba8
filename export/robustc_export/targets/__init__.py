"""The kinds of file that `robustc export` makes. A new one is a `Target` in this folder and an entry in `TARGETS`."""

from pathlib import Path

from robustc.errors import InputError
from robustc_export.runtime import Runtime
from robustc_export.targets.base import Target
from robustc_export.targets.litert import LiteRt
from robustc_export.targets.onnx import Onnx
from robustc_export.targets.openvino import OpenVino
from robustc_export.targets.tensorrt import TensorRt

TARGETS: dict[str, Target] = {"onnx": Onnx(), "openvino": OpenVino(), "litert": LiteRt(), "tensorrt": TensorRt()}
SUFFIXES = {target.suffix: target for target in TARGETS.values()}


def target_of(path: Path) -> Target:
    """A file with no known ending is taken for ONNX."""
    return SUFFIXES.get(path.suffix.lower(), TARGETS["onnx"])


def open_file(path: Path, device: str = "auto", shares_cores: bool = False) -> Runtime:
    if not path.is_file():
        raise InputError(f"{path} was not found. Give a file that 'robustc export' wrote.")
    return target_of(path).open(path, device, shares_cores)


def exported_files(folder: Path) -> list[Path]:
    return [file for target in TARGETS.values() for file in target.files_in(folder)]
