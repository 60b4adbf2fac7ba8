"""Engines are built for real, by TensorRT-RTX. Running one needs a GPU, so on a CPU only our side of that is tested."""

import ctypes
import json
import shutil
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest

import robustc
from helpers import cli, cli_json, refused, sample_pixels
from robustc_export import doctor
from robustc_export.targets import TARGETS, engine, tensorrt, tensorrt_library
from robustc_export.targets.base import Source

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not (find_spec("tensorrt_rtx") or (find_spec("tensorrt") and engine.cuda_driver())),
        reason="needs the trt-rtx extra, or trt and a GPU",
    ),
]


def pretend_driver(card=b"Card", capability=(8, 9), **calls):
    from cuda.bindings import driver

    plain = "cuDeviceGet cuDevicePrimaryCtxRetain cuCtxSetCurrent cuStreamCreate cuStreamSynchronize cuStreamDestroy"
    calls |= dict.fromkeys([*plain.split(), "cuMemFree"], lambda *_: (0, 1))
    calls["cuDeviceGetName"] = lambda *_: (0, card + b"\0junk")
    calls["cuDeviceGetAttribute"] = lambda which, _: (0, capability[which.name.endswith("MINOR")])
    assert all(hasattr(driver, name) for name in calls)
    return SimpleNamespace(CUdevice_attribute=driver.CUdevice_attribute, **calls)


@pytest.fixture(scope="module")
def built(train_once, tmp_path_factory):
    run = Path(shutil.copytree(train_once("starship"), tmp_path_factory.mktemp("built") / "run"))
    words = ["--precision", "fp32,fp16,int8", "--limit", 10, "--max-drop", 100, "--device", "cpu"]
    return run / "export", cli_json("export", run, "--trt", *words)


def test_an_engine_is_built_at_each_precision_and_what_was_not_run_is_null(built):
    folder, result = built
    rows = [row for row in result["files"] if row["path"].endswith(".engine")]
    assert [row["path"] for row in rows] == [f"student.{precision}.engine" for precision in ("fp32", "fp16", "int8")]
    for row in rows:
        assert [row[key] for key in ("runtime", "clean", "robust", "latency_ms", "passed")] == [None] * 5
        assert row["bytes"] == (folder / row["path"]).stat().st_size > 100_000
        about = json.loads((folder / f"{row['path']}.json").read_text())
        assert row["built_with"].startswith(about["kind"]) and (folder / about["onnx"]).exists()
    assert rows[1]["bytes"] < rows[0]["bytes"]


def test_refusals(built, monkeypatch):
    path = built[0] / "student.fp32.engine"
    assert "only on an NVIDIA GPU" in refused("evaluate", path, "--device", "cpu")
    Path("cut.engine").write_bytes(path.read_bytes()[:999])
    assert "needs the JSON file" in refused("evaluate", "cut.engine")
    shutil.copy(f"{path}.json", "cut.engine.json")
    assert "cut.engine is damaged" in refused("evaluate", "cut.engine")
    monkeypatch.setattr(tensorrt_library, "find_spec", lambda name: None)
    assert "pip install '.[trt]'" in refused("export", built[0].parent, "--trt")
    monkeypatch.setattr(tensorrt, "import_tensorrt", lambda: ("tensorrt", None))
    monkeypatch.setattr(tensorrt, "cuda_driver", lambda: None)
    assert "builds engines only on an NVIDIA GPU" in refused("export", built[0].parent, "--trt")


def test_the_engine_runner_moves_the_right_bytes_in_batches_that_fit(built, monkeypatch):
    """Host memory stands in for the GPU's, and ONNX Runtime for the engine."""
    session, memory, bound, shapes = onnxruntime.InferenceSession(built[0] / "student.onnx"), {}, {}, []

    def allocate(size):
        block = np.zeros(size // 4, np.float32)
        memory[block.ctypes.data] = block
        return 0, block.ctypes.data

    def copy(target, source, size, stream):
        assert size <= memory.get(target, memory.get(source)).nbytes
        ctypes.memmove(target, source, size)
        return (0,)

    def execute(stream):
        pixels = memory[bound["pixels"]][: np.prod(shapes[-1])].reshape(shapes[-1])
        logits = session.run(None, {"pixels": pixels})[0].ravel()
        memory[bound["logits"]][: len(logits)] = logits
        return True

    cuda = pretend_driver(cuMemAlloc=allocate, cuMemcpyHtoDAsync=copy, cuMemcpyDtoHAsync=copy)
    context = {
        "set_tensor_address": bound.__setitem__,
        "set_input_shape": lambda name, shape: shapes.append(shape) or True,
        "execute_async_v3": execute,
    }
    trt = tensorrt_library.import_tensorrt()[1]
    assert all(hasattr(trt.IExecutionContext, name) for name in context)
    loaded = SimpleNamespace(create_execution_context=lambda: SimpleNamespace(**context))
    monkeypatch.setattr(trt, "Runtime", lambda logger: SimpleNamespace(deserialize_cuda_engine=lambda content: loaded))
    monkeypatch.setattr(engine, "cuda_driver", lambda: cuda)

    predictor, x = robustc.Predictor(built[0] / "student.fp32.engine"), sample_pixels(70)[0].numpy()
    np.testing.assert_allclose(predictor.logits(x), session.run(None, {"pixels": x})[0], atol=1e-5)
    assert [shape[0] for shape in shapes] == [64, 6] and predictor.runtime.endswith(", Card")


def test_an_fp32_engine_is_built_without_tf32(built, monkeypatch):
    trt, flags = tensorrt_library.import_tensorrt()[1], []
    monkeypatch.setattr(
        trt.Builder,
        "build_serialized_network",
        lambda _, network, config: flags.append(config.get_flag(trt.BuilderFlag.TF32)) or b"engine",
    )
    TARGETS["tensorrt"].write(Source("fp32", onnx.load(built[0] / "student.onnx"), {}), Path("student.fp32.engine"))
    assert flags == [False]


def test_an_engine_that_the_gpu_at_hand_cannot_load_fails_the_gate(built, monkeypatch):
    run, (kind, trt) = shutil.copytree(built[0].parent, "run"), tensorrt_library.import_tensorrt()
    monkeypatch.setattr(tensorrt, "_build", lambda *_: b"engine")
    monkeypatch.setattr(trt, "Runtime", lambda logger: SimpleNamespace(deserialize_cuda_engine=lambda content: None))
    for module in (engine, doctor):
        monkeypatch.setattr(module, "cuda_driver", lambda: pretend_driver(b"H100", (9, 0)))
    result = cli("export", run, "--trt", "--limit", 10, "--max-drop", 100, "--json")
    assert result.exit_code == 3 and "does not load on the H100" in result.stderr
    assert [row["passed"] for row in json.loads(result.stdout)["files"]] == [True, False]
    (check,) = (each for each in cli_json("doctor")["checks"] if each["name"] == "Running TensorRT engines")
    if kind == "tensorrt_rtx":
        assert not check["usable"] and "'.[trt]'" in check["cure"] and "'.[trt]'" in result.stderr


@pytest.mark.gpu
@pytest.mark.real_gpu
def test_on_a_gpu_engines_are_run_attacked_and_timed(robust_run):
    result = robustc.export(robust_run, trt=True, precision=["fp32", "fp16", "int8"], limit=200, max_drop=3)
    for row in (row for row in result["files"] if row["path"].endswith(".engine")):
        assert row["passed"] and row["latency_ms"] > 0 and row["runtime"].startswith("tensorrt"), row
