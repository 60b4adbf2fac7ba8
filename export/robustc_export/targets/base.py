"""What an export target does. Opening a file must import neither torch nor onnx, so writing imports them late."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from robustc.files import move
from robustc_export.runtime import Runtime

if TYPE_CHECKING:
    from onnx import ModelProto

PRECISIONS = ("fp32", "fp16", "int8")


@dataclass(frozen=True)
class Int8Rules:
    """What a runtime's INT8 files may hold."""

    full_range: bool  # weights up to 127, and not only 64
    float_layers: bool = True


@dataclass(frozen=True)
class Int8:
    """A way to quantise the student."""

    calibration: np.ndarray  # pixels
    float_layers: tuple[str, ...]  # the nodes to leave alone
    fine_tuned: bool
    for_cpus: "ModelProto"  # the graph, quantised so


@dataclass(frozen=True)
class Source:
    """The student, as targets convert it."""

    precision: str
    graph: "ModelProto"  # in fp32, or in fp16 for that precision unless the target halves it itself
    metadata: dict[str, str]  # for the file to carry
    int8: Int8 | None = None


@dataclass(frozen=True)
class About:
    metadata: dict[str, str]
    built_with: str | None = None  # these two are for a file that only some machines can run
    runs_on: str | None = None


class Target(ABC):
    suffix: str
    halves_itself = False

    @abstractmethod
    def check(self, precisions: Collection[str], device: str) -> None:
        """Refuse, before any work is done, what cannot be made here."""

    @abstractmethod
    def write(self, source: Source, path: Path) -> None: ...

    @abstractmethod
    def open(self, path: Path, device: str = "auto", shares_cores: bool = False) -> Runtime:
        """`shares_cores` says that torch will be working between its calls."""

    @abstractmethod
    def describe(self, path: Path) -> About: ...

    @abstractmethod
    def graph(self, path: Path) -> "ModelProto":
        """The file's own weights and scales, for attacks to take gradients from. Or NotImplementedError."""

    @abstractmethod
    def annotate(self, path: Path, metadata: dict[str, str]) -> None:
        """Replace the metadata that the file carries."""

    def check_graph(self, graph: "ModelProto") -> None:  # noqa: B027
        """Refuse, before any attack, a student that cannot be converted."""

    def int8_rules(self, full_range: bool) -> Int8Rules:
        """`full_range` is the user's word that the CPU's sums do not saturate."""
        return Int8Rules(full_range)

    def parts(self, path: Path) -> list[Path]:
        """All that must be copied for it to run."""
        return [path]

    def size(self, path: Path) -> int:
        return sum(part.stat().st_size for part in self.parts(path))

    def file_name(self, precision: str) -> str:
        return f"student.{precision}{self.suffix}"

    def gate_device(self, precision: str, device: str) -> str:
        """Where a file is attacked and timed: on what it is meant for."""
        return "cpu"

    def move(self, path: Path, destination: Path) -> None:
        for part, place in zip(self.parts(path), self.parts(destination), strict=True):
            move(part, place)

    def files_in(self, folder: Path) -> list[Path]:
        return sorted(folder.glob(f"*{self.suffix}"))
