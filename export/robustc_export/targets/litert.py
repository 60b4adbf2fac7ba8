"""LiteRT's .tflite files. Each ends in a zip archive of its labels and description, as LiteRT's own models do."""

import io
import json
import threading
import zipfile
from collections.abc import Collection
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from robustc.cores import usable_cores
from robustc.errors import InputError, first_line
from robustc.files import write_bytes
from robustc_export.description import Description
from robustc_export.runtime import cpu_only, import_extra
from robustc_export.targets.base import About, Int8Rules, Source, Target

if TYPE_CHECKING:
    from onnx import ModelProto

_LABELS, _METADATA, _MOST_METADATA = "labels.txt", "robustc.json", 2**26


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

    def gate_device(self, precision: str, device: str) -> str:
        return "cpu"

    def write(self, source: Source, path: Path) -> None:
        from robustc_export.targets.litert_layers import Layers
        from robustc_export.targets.litert_writer import flatbuffer

        calibration = source.int8.calibration if source.int8 else None
        _save(path, flatbuffer(Layers(source.graph), source.precision, calibration), source.metadata)

    def open(self, path: Path, device: str = "auto", shares_cores: bool = False) -> "LiteRtRuntime":
        return LiteRtRuntime(path, device)

    def describe(self, path: Path) -> About:
        return About(_metadata(path.read_bytes()))

    def graph(self, path: Path) -> "ModelProto":
        from robustc_export.targets.litert_reader import read_litert

        return read_litert(path.read_bytes())

    def annotate(self, path: Path, metadata: dict[str, str]) -> None:
        with zipfile.ZipFile(path) as archive:
            end = archive.infolist()[0].header_offset
        _save(path, path.read_bytes()[:end], metadata)


def _save(path: Path, model: bytes, metadata: dict[str, str]) -> None:
    values = "int8, each byte of the image less 128" if metadata["precision"] == "int8" else "float32, from 0 to 1"
    colours = "RGB" if metadata["channels"] == "3" else "grey"
    labels = "".join(f"{' '.join(name.splitlines())}\n" for name in json.loads(metadata["classes"]))
    with zipfile.ZipFile(file := io.BytesIO(model), "a") as archive:
        archive.writestr(zipfile.ZipInfo(_LABELS), labels.encode(errors="replace"))
        about = metadata | {"input": f"one image, NHWC, {colours}, {values}"}
        archive.writestr(zipfile.ZipInfo(_METADATA), json.dumps(about, indent=2))
    write_bytes(path, file.getvalue())


def _metadata(content: bytes) -> dict[str, str]:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive, archive.open(_METADATA) as file:
            return dict(json.loads(file.read(_MOST_METADATA)))
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError):
        return {}


class LiteRtRuntime:
    def __init__(self, path: Path, device: str) -> None:
        cpu_only(path, device)
        litert, content = import_litert(), path.read_bytes()
        try:
            self._interpreter = litert.Interpreter(model_content=content, num_threads=usable_cores())
            self._interpreter.allocate_tensors()
        except (ValueError, RuntimeError) as error:
            raise InputError(f"{path} is not a whole LiteRT file ({first_line(error)}). Export it again.") from None
        self.description = Description.read(_metadata(content), path)
        self.name = f"litert {version('ai-edge-litert')}, CPU"
        self._input, self._output = self._interpreter.get_input_details()[0], self._interpreter.get_output_details()[0]
        self._lock = threading.Lock()  # an interpreter has one input and one output

    def logits(self, pixels: np.ndarray) -> np.ndarray:
        images, interpreter = pixels.transpose(0, 2, 3, 1), self._interpreter
        if self._input["dtype"] == np.int8:
            images = np.rint(pixels * 255 - 128).clip(-128, 127).astype(np.int8).transpose(0, 2, 3, 1)
        logits = np.empty((len(images), len(self.description.classes)), np.float32)
        with self._lock:
            for row, image in enumerate(images):
                interpreter.set_tensor(self._input["index"], image[None])
                interpreter.invoke()
                logits[row] = interpreter.get_tensor(self._output["index"])
        scale, zero = self._output["quantization"]
        return (logits - zero) * scale if scale else logits


def import_litert() -> Any:
    return import_extra("ai_edge_litert.interpreter", "LiteRT", "litert")
