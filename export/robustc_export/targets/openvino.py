"""OpenVINO's format: the graph and its description in an .xml file, and the weights in a .bin file beside it."""

import hashlib
import io
import sys
import threading
from collections.abc import Collection
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree

import numpy as np

from robustc.cores import usable_cores
from robustc.errors import InputError, RobustcError
from robustc.files import file_hash, write_bytes
from robustc_export.description import CARD_KEY, Description
from robustc_export.quiet import quietly
from robustc_export.runtime import cpu_only, import_extra
from robustc_export.targets.base import About, Source, Target

if TYPE_CHECKING:
    from onnx import ModelProto

_WEIGHTS_HASH, _TELEMETRY = "bin_sha256", "openvino_telemetry"


class OpenVino(Target):
    suffix, halves_itself = ".xml", True

    def check(self, precisions: Collection[str], device: str) -> None:
        import_openvino()

    def write(self, source: Source, path: Path) -> None:
        ov, graph = import_openvino(), source.int8.for_cpus if source.int8 else source.graph
        try:
            with quietly():
                model = ov.convert_model(io.BytesIO(graph.SerializeToString()))
        except Exception as error:  # its front ends' errors share no narrower base
            raise RobustcError(f"OpenVINO cannot convert this student ({_cause(error)}). Use --target onnx.") from None
        path.parent.mkdir(parents=True, exist_ok=True)
        ov.save_model(model, path, compress_to_fp16=source.precision == "fp16")
        self.annotate(path, source.metadata)

    def open(self, path: Path, device: str = "auto", shares_cores: bool = False) -> "OpenVinoRuntime":
        return OpenVinoRuntime(path, device)

    def describe(self, path: Path) -> About:
        return About(_metadata(path))

    def graph(self, path: Path) -> "ModelProto":
        from robustc_export.targets.openvino_reader import read_openvino

        return read_openvino(read_model(path))

    def annotate(self, path: Path, metadata: dict[str, str]) -> None:
        net = ElementTree.parse(path).getroot()
        (info,) = net.findall("rt_info") or [ElementTree.SubElement(net, "rt_info")]
        info[:] = [part for part in info if part.tag != CARD_KEY]
        ours = ElementTree.SubElement(info, CARD_KEY)
        for key, value in (metadata | {_WEIGHTS_HASH: file_hash(_weights(path))}).items():
            ElementTree.SubElement(ours, key, value=value)
        write_bytes(path, ElementTree.tostring(net, "utf-8", xml_declaration=True))

    def parts(self, path: Path) -> list[Path]:
        return [_weights(path), path]


def _weights(path: Path) -> Path:
    return path.with_suffix(".bin")


def _metadata(path: Path) -> dict[str, str]:
    try:
        return {part.tag: part.get("value", "") for part in ElementTree.parse(path).iterfind(f"rt_info/{CARD_KEY}/*")}
    except ElementTree.ParseError as error:
        raise InputError(f"{path} is not a whole OpenVINO file ({error}). Export it again.") from None


def read_model(path: Path) -> Any:
    if not _weights(path).is_file():
        raise InputError(f"{path} needs its weights, {_weights(path).name}, beside it. Copy both files.")
    weights, ours = _weights(path).read_bytes(), _metadata(path)
    if ours and hashlib.sha256(weights).hexdigest() != ours.get(_WEIGHTS_HASH):
        raise InputError(f"{path} was not written with this {_weights(path).name}. Copy both, or export it again.")
    try:
        return openvino_core().read_model(model=path.read_bytes(), weights=weights)
    except RuntimeError as error:
        raise InputError(f"{path} is not a whole OpenVINO file ({_cause(error)}). Export it again.") from None


def _cause(error: Exception) -> str:
    """Its messages begin with places in its own source."""
    return (str(error).strip().splitlines() or [type(error).__name__])[-1][:200]


class OpenVinoRuntime:
    def __init__(self, path: Path, device: str) -> None:
        cpu_only(path, device)
        self.description = Description.read(_metadata(path), path)
        self._path, self._model, self.name = path, read_model(path), runtime_name()
        self._lock = threading.Lock()  # a request has one input and one output

    @cached_property
    def _for_one(self) -> Any:
        """A model of fixed shape is much the quicker."""
        model = self._model.clone()
        model.reshape([1, self.description.preprocessing.channels, *self.description.preprocessing.shape])
        return new_request(model, self._path)

    @cached_property
    def _for_many(self) -> Any:
        return new_request(self._model, self._path)

    def logits(self, pixels: np.ndarray) -> np.ndarray:
        with self._lock:
            return (self._for_one if len(pixels) == 1 else self._for_many).infer(pixels, share_inputs=False)[0]


def runtime_name() -> str:
    return f"openvino {import_openvino().get_version().partition('-')[0]}, CPU"


def new_request(model: Any, path: Path) -> Any:
    # By itself it would compute in bf16 or fp16 on CPUs that have them, and the answers would depend on the CPU.
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": usable_cores(), "ENABLE_CPU_PINNING": False}
    settings["ENABLE_HYPER_THREADING"] = True  # a small virtual machine's two cores may be one
    try:
        return openvino_core().compile_model(model, "CPU", settings).create_infer_request()
    except RuntimeError as error:
        raise InputError(f"OpenVINO cannot run {path} on this CPU ({_cause(error)}). Export it again.") from None


@cache
def openvino_core() -> Any:
    """One for the process. Each sets a stack for signals, and two freed out of order leave Ctrl-C to crash on it."""
    return import_openvino().Core()


def import_openvino() -> Any:
    """Importing it reports its use to its makers, unless their module for that is missing."""
    hidden = "openvino" not in sys.modules and _TELEMETRY not in sys.modules
    if hidden:
        sys.modules[_TELEMETRY] = None  # type: ignore[assignment]
    try:
        return import_extra("openvino", "OpenVINO", "openvino")
    finally:
        if hidden:
            del sys.modules[_TELEMETRY]
