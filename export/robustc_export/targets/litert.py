"""LiteRT's .tflite files. Each ends in a zip archive of its labels and description, as LiteRT's own models do."""

import io
import json
import threading
import zipfile
import zlib
from collections.abc import Collection
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from robustc.cores import usable_cores
from robustc.errors import InputError, first_line
from robustc.files import write_bytes
from robustc_export.description import Description, label_lines
from robustc_export.runtime import cpu_only, import_extra
from robustc_export.targets.base import About, Int8Rules, Source, Target

if TYPE_CHECKING:
    from onnx import ModelProto

_LABELS, _METADATA, _MOST_BYTES = "labels.txt", "robustc.json", 2**26


class LiteRt(Target):
    suffix, halves_itself = ".tflite", True

    def check(self, precisions: Collection[str], device: str) -> None:
        import_litert()

    def check_graph(self, graph: "ModelProto") -> None:
        from robustc_export.targets.litert_layers import Layers

        try:
            Layers(graph)
        except NotImplementedError as error:
            raise InputError(
                f"This student cannot be written for LiteRT, because of {error}. ResNets, MobileNets and "
                "EfficientNets can. Export it with --target onnx or --target openvino."
            ) from None

    def int8_rules(self, full_range: bool) -> Int8Rules:
        return Int8Rules(full_range=True, float_layers=False)  # its sums do not saturate, and an NPU has no floats

    def write(self, source: Source, path: Path) -> None:
        from robustc_export.targets.litert_layers import Layers
        from robustc_export.targets.litert_writer import flatbuffer

        calibration = source.int8.calibration if source.int8 else None
        _save(path, flatbuffer(Layers(source.graph), source.precision, calibration, _LABELS), source.metadata)

    def open(self, path: Path, device: str = "auto", shares_cores: bool = False) -> "LiteRtRuntime":
        return LiteRtRuntime(path, device)

    def describe(self, path: Path) -> About:
        return About(_metadata(path.read_bytes()))

    def graph(self, path: Path) -> "ModelProto":
        from robustc_export.targets.litert_reader import read_litert

        return read_litert(path.read_bytes(), turn=True)

    def annotate(self, path: Path, metadata: dict[str, str]) -> None:
        with zipfile.ZipFile(path) as archive:
            end = archive.infolist()[0].header_offset
        _save(path, path.read_bytes()[:end], metadata)


def _save(path: Path, model: bytes, metadata: dict[str, str]) -> None:
    colours = "RGB" if metadata["channels"] == "3" else "grey"
    with zipfile.ZipFile(file := io.BytesIO(model), "a") as archive:
        archive.writestr(zipfile.ZipInfo(_LABELS), label_lines(json.loads(metadata["classes"])))
        about = metadata | {"input": f"one image, NHWC, {colours}, float32, from 0 to 1"}
        archive.writestr(zipfile.ZipInfo(_METADATA), json.dumps(about, indent=2))
    write_bytes(path, file.getvalue())


def attached(content: bytes, name: str) -> bytes:
    """A file from the archive at the model's end. It is empty if there is none."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive, archive.open(name) as file:
            return file.read(_MOST_BYTES)
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError):
        return b""


def _metadata(content: bytes) -> dict[str, str]:
    try:
        return dict(json.loads(attached(content, _METADATA)))
    except (ValueError, TypeError):
        return {}


class Session:
    """Any .tflite file's interpreter, with real values going in and coming out."""

    def __init__(self, content: bytes, path: Path) -> None:
        try:
            self._interpreter = import_litert().Interpreter(model_content=content, num_threads=usable_cores())
            self._interpreter.allocate_tensors()
        except (ValueError, RuntimeError) as error:
            raise InputError(
                f"{path} is not a whole LiteRT file, or needs operators that LiteRT lacks ({first_line(error)}). "
                "Export it again."
            ) from None
        self.name = f"litert {version('ai-edge-litert')}, CPU"
        self.inputs, self.outputs = self._interpreter.get_input_details(), self._interpreter.get_output_details()
        self._lock = threading.Lock()  # an interpreter has one input and one output

    def run(self, images: np.ndarray) -> np.ndarray:
        """One batch, of the file's own shape."""
        kind, (scale, zero) = self.inputs[0]["dtype"], self.inputs[0]["quantization"]
        if np.issubdtype(kind, np.integer):
            images = np.rint(images / (scale or 1) + zero).clip(np.iinfo(kind).min, np.iinfo(kind).max)
        with self._lock:
            self._interpreter.set_tensor(self.inputs[0]["index"], images.astype(kind, copy=False))
            self._interpreter.invoke()
            scores = self._interpreter.get_tensor(self.outputs[0]["index"]).astype(np.float32)
        scale, zero = self.outputs[0]["quantization"]
        return (scores - zero) * (scale or 1)


class LiteRtRuntime:
    def __init__(self, path: Path, device: str) -> None:
        cpu_only(path, device)
        self._session = Session(content := path.read_bytes(), path)
        self.description, self.name = Description.read(_metadata(content), path), self._session.name

    def logits(self, pixels: np.ndarray) -> np.ndarray:
        logits = [self._session.run(image[None]) for image in pixels.transpose(0, 2, 3, 1)]
        return np.array(logits, np.float32).reshape(len(pixels), len(self.description.classes))


def import_litert() -> Any:
    return import_extra("ai_edge_litert.interpreter", "LiteRT", "litert")
