"""ONNX files, run by ONNX Runtime."""

import io
from collections.abc import Collection
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from robustc.console import warn
from robustc.devices import read_device
from robustc.errors import InputError, first_line
from robustc.files import write_bytes
from robustc.onnx_runtime import CPU, CUDA, import_onnxruntime, read_onnx, session_options
from robustc_export.description import INPUT, Description
from robustc_export.targets.base import About, Source, Target

if TYPE_CHECKING:
    from onnx import ModelProto

FOR_TENSORRT = ".trt.onnx"  # ends the name of a graph that is only there for an engine
_GET_CUDA = "pip uninstall onnxruntime && pip install '.[gpu]'"


class Onnx(Target):
    suffix = ".onnx"

    def file_name(self, precision: str) -> str:
        return "student.onnx" if precision == "fp32" else super().file_name(precision)

    def check(self, precisions: Collection[str], device: str) -> None:
        providers = import_onnxruntime().get_available_providers()
        if CUDA not in providers and any(self.gate_device(each, device).startswith("cuda") for each in precisions):
            raise InputError(f"This ONNX Runtime has no CUDA. Use --device auto, or replace it: {_GET_CUDA}")

    def gate_device(self, precision: str, device: str) -> str:
        return "cpu" if _is_for_cpus(precision) else device

    def write(self, source: Source, path: Path) -> None:
        save_graph(source.int8.for_cpus if source.int8 else source.graph, path, source.metadata)

    def open(self, path: Path, device: str = "auto", shares_cores: bool = False) -> "OnnxRuntime":
        return OnnxRuntime(path, device, shares_cores)

    def describe(self, path: Path) -> About:
        return About({each.key: each.value for each in self.graph(path).metadata_props})

    def graph(self, path: Path) -> "ModelProto":
        return read_onnx(path, whole=False)

    def annotate(self, path: Path, metadata: dict[str, str]) -> None:
        save_graph(self.graph(path), path, metadata)

    def files_in(self, folder: Path) -> list[Path]:
        return [file for file in super().files_in(folder) if not file.name.endswith(FOR_TENSORRT)]


def _is_for_cpus(precision: str) -> bool:
    """Only the CPU provider runs our INT8 graph in integers, and so gives the answers that will be shipped."""
    return precision == "int8"


def save_graph(graph: "ModelProto", path: Path, metadata: dict[str, str]) -> None:
    from onnx.helper import find_min_ir_version_for, set_model_props

    # A runtime refuses a file that declares a newer version than it knows, of the format or of operators never used.
    used = {"", *(node.domain for node in graph.graph.node)}
    for unused in [each for each in graph.opset_import if each.domain not in used]:
        graph.opset_import.remove(unused)
    graph.ir_version = find_min_ir_version_for(graph.opset_import, ignore_unknown=True)
    set_model_props(graph, metadata)
    write_bytes(path, graph.SerializeToString())


class OnnxRuntime:
    def __init__(self, path: Path, device: str = "auto", shares_cores: bool = False) -> None:
        ort, (kind, number) = import_onnxruntime(), read_device(device)
        options = session_options(shares_cores)
        content = path.read_bytes()  # given as bytes, the model cannot point to other files
        try:
            self._session = ort.InferenceSession(content, options, [CPU], enable_fallback=False)
        except Exception as error:  # its exception classes share no narrower base
            raise InputError(f"{path} is not a whole ONNX file ({first_line(error)}). Export it again.") from None
        self.description = Description.read(dict(self._session.get_modelmeta().custom_metadata_map), path)

        suits = CUDA in ort.get_available_providers() and not _is_for_cpus(self.description.precision)
        if kind == "cuda" or (kind == "auto" and suits):
            try:
                self._session = cuda_session(content, options, number)
            except InputError as error:
                if kind == "cuda":
                    raise InputError(f"{error} Or use --device cpu.") from None
                warn(f"{error} {path.name} runs on the CPU instead.")
        self._session.disable_fallback()
        self.name = f"onnxruntime {ort.__version__}, {'CUDA' if CUDA in self._session.get_providers() else 'CPU'}"

    def logits(self, pixels: np.ndarray) -> np.ndarray:
        return self._session.run(None, {INPUT: pixels})[0]


def cuda_session(content: bytes, options: Any = None, number: int = 0) -> Any:
    ort = import_onnxruntime()
    if CUDA not in ort.get_available_providers():
        raise InputError(f"This build of ONNX Runtime cannot use CUDA. With a GPU, run: {_GET_CUDA}")
    providers, cause = [(CUDA, {"device_id": number, "use_tf32": 0}), CPU], "its provider did not load"
    with redirect_stdout(io.StringIO()):  # it prints about each library that it skips or fails to load
        try:
            ort.preload_dlls()
            session = ort.InferenceSession(content, options, providers, enable_fallback=False)
        except Exception as error:
            cause = first_line(error)
        else:
            if CUDA in session.get_providers():  # one that fails to load may be dropped with only a log line
                return session
    raise InputError(
        f"ONNX Runtime cannot use CUDA here ({cause}). It needs an NVIDIA GPU, and a build of onnxruntime-gpu for "
        "PyTorch's version of CUDA: 1.27 or later for CUDA 13."
    )
