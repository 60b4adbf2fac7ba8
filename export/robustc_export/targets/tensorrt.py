"""TensorRT engines. They are strongly typed, so the graph alone sets the precision."""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from robustc.errors import InputError, RobustcError
from robustc.files import file_hash, write_bytes
from robustc_export.description import INPUT
from robustc_export.targets.base import About, Source, Target
from robustc_export.targets.engine import EngineRuntime, cuda_driver
from robustc_export.targets.engine_file import EngineFile, sidecar
from robustc_export.targets.onnx import FOR_TENSORRT, Onnx, save_graph
from robustc_export.targets.tensorrt_library import RUNS_ON, import_tensorrt, last_error, logger

if TYPE_CHECKING:
    from onnx import ModelProto

MAX_BATCH, _BEST_BATCH = 64, 8


class TensorRt(Target):
    suffix = ".engine"

    def check(self, precisions: Collection[str], device: str) -> None:
        if import_tensorrt()[0] == "tensorrt" and cuda_driver() is None:
            raise InputError(
                "TensorRT builds engines only on an NVIDIA GPU, and there is none to use. "
                "To build for RTX cards without one, uninstall it and run: pip install '.[trt-rtx]'"
            )

    def gate_device(self, precision: str, device: str) -> str:
        return device

    def write(self, source: Source, path: Path) -> None:
        graph, graph_file = source.graph, path.with_name(Onnx().file_name(source.precision))
        if source.int8:
            from robustc_export.int8 import quantise

            graph = quantise(graph, source.int8.calibration, source.int8.float_layers, for_tensorrt=True)
            graph_file = path.with_suffix(FOR_TENSORRT)
        save_graph(graph, graph_file, source.metadata)  # for the gate's gradients
        write_bytes(path, _build(graph.SerializeToString(), graph_file.name))
        kind, trt = import_tensorrt()
        EngineFile(
            kind, trt.__version__, RUNS_ON[kind], MAX_BATCH, file_hash(path), graph_file.name, source.metadata
        ).write(path)

    def open(self, path: Path, device: str = "auto", shares_cores: bool = False) -> EngineRuntime:
        return EngineRuntime(path, device)

    def describe(self, path: Path) -> About:
        about = EngineFile.read(path)
        return About(about.metadata, f"{about.kind} {about.version}", about.runs_on)

    def graph(self, path: Path) -> "ModelProto":
        if not (graph := path.with_name(Path(EngineFile.read(path).onnx).name)).is_file():
            raise NotImplementedError("the ONNX file that it was built from is not beside it")
        return Onnx().graph(graph)

    def annotate(self, path: Path, metadata: dict[str, str]) -> None:
        EngineFile.read(path)._replace(metadata=metadata).write(path)

    def parts(self, path: Path) -> list[Path]:
        return [path, sidecar(path)]

    def size(self, path: Path) -> int:
        return path.stat().st_size

    def move(self, path: Path, destination: Path) -> None:
        about = EngineFile.read(path)
        if about.onnx.endswith(FOR_TENSORRT):
            graph = path.with_name(about.onnx).replace(destination.with_suffix(FOR_TENSORRT))
            about = about._replace(onnx=graph.name)
        about.write(destination)
        path.replace(destination)
        sidecar(path).unlink()


def _build(graph: bytes, name: str) -> bytes:
    """`graph` must outlive the build, which reads the weights from it."""
    kind, trt = import_tensorrt()
    builder = trt.Builder(logger(trt))
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger(trt))
    if not parser.parse(graph):
        raise RobustcError(f"{kind} cannot read {name}: {parser.get_error(0).desc()}. Export without --trt.")

    config, profile = builder.create_builder_config(), builder.create_optimization_profile()
    image = tuple(network.get_input(0).shape)[1:]
    profile.set_shape(INPUT, (1, *image), (_BEST_BATCH, *image), (MAX_BATCH, *image))
    config.add_optimization_profile(profile)
    config.clear_flag(trt.BuilderFlag.TF32)  # both kinds have it on, and it would make fp32 less than fp32
    engine = builder.build_serialized_network(network, config)
    if engine is None:
        raise RobustcError(f"{kind} could not build an engine from {name}: {last_error(trt)}")
    return bytes(engine)
