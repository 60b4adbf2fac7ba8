"""Our INT8 files against eager PyTorch, and against what each runtime's own quantiser makes with its defaults.

pip install nncf ai-edge-quantizer
python benchmarks/against_quantisers.py resnet18 mobilenetv2 --image-size 32

One image at a time, with untrained weights, in turns. The other quantisers' files are called with no wrapper.
"""

import argparse
import statistics
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch

from robustc.cores import usable_cores
from robustc.hardware import describe
from robustc.onnx_runtime import import_onnxruntime, session_options
from robustc_export.bench_students import files_of, untrained
from robustc_export.quiet import quietly
from robustc_export.targets.litert import import_litert
from robustc_export.targets.openvino import openvino_core
from robustc_export.timing import times_of


def by_onnxruntime(folder: Path, pixels: np.ndarray):
    from onnxruntime.quantization import quantize_static

    batches = iter([{"pixels": pixels}])
    quantize_static(folder / "student.onnx", folder / "own.onnx", SimpleNamespace(get_next=lambda: next(batches, None)))
    session = import_onnxruntime().InferenceSession(folder / "own.onnx", session_options(False))
    return lambda x: session.run(None, {"pixels": x})[0]


def by_nncf(folder: Path, pixels: np.ndarray):
    core = openvino_core()
    import nncf

    model = core.read_model(folder / "student.fp32.xml")
    model.reshape([1, *pixels.shape[1:]])
    model = nncf.quantize(model, nncf.Dataset(list(pixels[:, None])))
    settings = {"INFERENCE_NUM_THREADS": usable_cores(), "ENABLE_HYPER_THREADING": True, "ENABLE_CPU_PINNING": False}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda x: request.infer(x)[0]


def by_ai_edge_quantizer(folder: Path, pixels: np.ndarray):
    from ai_edge_quantizer import quantizer, recipe

    tool = quantizer.Quantizer(str(folder / "student.fp32.tflite"), recipe.static_wi8_ai8())
    ranges = tool.calibrate({"serving_default": [{"pixels": x.transpose(1, 2, 0)[None]} for x in pixels]})
    content = bytes(tool.quantize(ranges).quantized_model)
    interpreter = import_litert().Interpreter(model_content=content, num_threads=usable_cores())
    interpreter.allocate_tensors()
    given, result = interpreter.get_input_details()[0], interpreter.get_output_details()[0]

    def logits(x: np.ndarray) -> np.ndarray:
        interpreter.set_tensor(given["index"], np.rint(x * 255 - 128).astype(given["dtype"]).transpose(0, 2, 3, 1))
        interpreter.invoke()
        return interpreter.get_tensor(result["index"])

    return logits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("archs", nargs="+")
    parser.add_argument("--image-size", type=int, default=32)
    options = parser.parse_args()
    pixels = np.random.default_rng(0).random((8, 3, options.image_size, options.image_size), np.float32)
    print(describe(torch.device("cpu")))
    print(
        "\n| Student | Runtime | Eager ms | Ours, ms | Times eager | Its own quantiser's, ms |"
        + "\n"
        + "|---" * 6
        + "|"
    )
    for arch in options.archs:
        student = untrained(arch, options.image_size, None, 1.0)
        eager = SimpleNamespace(logits=torch.inference_mode()(lambda x, net=student: net(torch.from_numpy(x))))
        with tempfile.TemporaryDirectory() as name, quietly():
            files = list(files_of(arch, student, pixels, Path(name), ("fp32", "int8")))
            ours = [target.open(path, "cpu") for target, path in files if "int8" in path.name]
            theirs = [make(Path(name), pixels) for make in (by_onnxruntime, by_nncf, by_ai_edge_quantizer)]
            runtimes = [eager, *ours, *(SimpleNamespace(logits=each) for each in theirs)]
            base, *times = (1000 * statistics.median(each) for each in times_of(runtimes, pixels, 1, rounds=8))
        for runtime, own, other in zip(ours, times, times[len(ours) :], strict=False):
            print(f"| {arch} | {runtime.name} | {base:.3g} | {own:.3g} | {base / own:.1f} | {other:.3g} |")


if __name__ == "__main__":
    main()
