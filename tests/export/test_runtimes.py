"""OpenVINO and LiteRT files, on the real runtimes."""

import json
import shutil
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

import robustc
from helpers import (
    CPU,
    cli,
    cli_json,
    export_quickly,
    modules_imported_by,
    network,
    refused,
    sample_pixels,
    sample_test,
)
from robustc.networks.onnx_graph import TorchGraph
from robustc_export import exporter, recovery
from robustc_export.int8 import quantise
from robustc_export.targets import TARGETS
from robustc_export.targets.base import Int8, Source
from robustc_export.targets.openvino import import_openvino
from robustc_export.to_onnx import to_onnx

pytestmark = pytest.mark.slow
EXAMPLES = Path(__file__).parents[2] / "examples"
FILES = [f"student.{precision}.{kind}" for precision in ("fp32", "fp16", "int8") for kind in ("xml", "tflite")]


@pytest.fixture(scope="module")
def exported(train_once, tmp_path_factory):
    run = Path(shutil.copytree(train_once("starship"), tmp_path_factory.mktemp("runtimes") / "run"))
    words = ["--target", "litert", "--target", "OpenVINO", "--precision", "fp32,fp16,int8"]
    return run / "export", cli_json("export", run, *words, "--limit", 20, "--max-drop", 10)


@pytest.fixture
def photos():
    for number, image in enumerate(sample_test(10).images):
        Image.fromarray(image[..., 0]).save(f"{number}.png")
    return [f"{number}.png" for number in range(10)]


def by_its_runtime_alone(path, x):
    if path.suffix == ".xml":
        # On several threads, OpenVINO's int8 logits for a WideResNet differ a little from one call to the next.
        settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
        return import_openvino().compile_model(path, "CPU", settings)(x)[0]
    run = Interpreter(str(path)).get_signature_runner()
    return np.concatenate([run(pixels=image)["logits"] for image in x.transpose(0, 2, 3, 1)[:, None]])


def test_each_row_holds_its_own_runtimes_figures(exported):
    (folder, result), (x, labels) = exported, sample_pixels(20)
    expected = robustc.load(folder.parent)(x).detach().numpy()
    threshold = json.loads((folder.parent / "manifest.json").read_text())["abstention"]["threshold"]
    assert [row["path"] for row in result["files"]] == FILES and result["passed"]
    assert result["fastest"] == min(result["files"], key=lambda row: row["latency_ms"])["path"]
    assert f"<b>{result['fastest']}</b>" in (folder.parent / "report.html").read_text()
    for row in result["files"]:
        path = folder / row["path"]
        logits = by_its_runtime_alone(path, x.numpy())
        np.testing.assert_allclose(logits, expected, atol={"fp32": 1e-4, "fp16": 0.03, "int8": 0.5}[row["precision"]])
        np.testing.assert_allclose(robustc.Predictor(path).logits(x.numpy()), logits, atol=1e-4)
        assert row["clean"] == 5 * (logits.argmax(1) == labels.numpy()).sum() > row["robust"]
        assert row["answered"] == 5 * (logits.max(1) >= threshold).sum()
        assert row["runtime"].startswith("openvino" if path.suffix == ".xml" else "litert")
        assert row["gradients"] == "its graph in PyTorch and the fp32 student"
        parts = [path, path.with_suffix(".bin")] if path.suffix == ".xml" else [path]
        assert row["bytes"] == sum(part.stat().st_size for part in parts)
        assert str(folder.parent).encode() not in path.read_bytes()


def test_an_int8_litert_file_holds_integers_up_to_its_last_layer_and_carries_its_description(exported):
    path = exported[0] / "student.int8.tflite"
    maps = [tensor for tensor in Interpreter(str(path)).get_tensor_details() if len(tensor["shape"]) == 4]
    assert {tensor["dtype"] for tensor in maps if tensor["name"] != "pixels"} == {np.int8}
    with zipfile.ZipFile(path) as archive:
        about, labels = json.loads(archive.read("robustc.json")), archive.read("labels.txt").decode().splitlines()
    assert labels == json.loads(about["classes"]) == robustc.load(path.parents[1]).classes
    assert (about["gate"], about["image_size"]) == ("passed", "28") and "from 0 to 1" in about["input"]


@pytest.mark.parametrize("name", ["student.fp32.xml", "student.fp32.tflite"])
def test_predict_needs_only_the_files_own_runtime_and_is_safe_in_threads(exported, photos, name):
    modules, printed = modules_imported_by("predict", exported[0] / name, *photos, "--json")
    assert not modules & {"torch", "onnx", "onnxruntime"}
    labels = [row["label"] for row in robustc.predict(exported[0].parent, photos)]
    assert [row["label"] for row in json.loads(printed)] == labels
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(robustc.Predictor(exported[0] / name).predict, photos * 10)
    assert [answer["label"] for (answer,) in answers] == labels * 10


def test_openvinos_telemetry_is_never_loaded():
    script = "from robustc_export.targets.openvino import *; import_openvino(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "openvino" in loaded and not any(name.startswith("openvino_telemetry") for name in loaded)


def test_ctrl_c_still_works_after_openvino_files_are_closed(exported):
    script = """
import signal, sys, numpy, robustc
signal.signal(signal.SIGINT, lambda *_: print("handled"))
both = [robustc.Predictor(sys.argv[1]) for _ in range(2)]
for each in both:
    each.logits(numpy.zeros((1, 1, 28, 28), "float32"))
del each, both[0], both[0]
signal.raise_signal(signal.SIGINT)
"""
    command = [sys.executable, "-c", script, exported[0] / "student.fp32.xml"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "handled\n"


def test_a_naturally_trained_file_scores_near_zero_away_from_its_run(natural_run):
    export_quickly(natural_run, target=["openvino", "litert"], precision="int8")
    shutil.copytree(natural_run / "export", "far/away")
    for name in ("student.int8.xml", "student.int8.tflite"):
        report = robustc.evaluate(f"far/away/{name}", attacks="pgd-20", limit=60, eps=0.2)
        assert report["clean"] > 60 and report["robust"] < 2 and report["gradients"] == "its graph in PyTorch"


@pytest.mark.usefixtures("short_attacks")
def test_a_bad_calibration_fails_the_gate_and_the_good_files_stay_even_without_their_table(exported, monkeypatch):
    run, calibrate = Path(shutil.copytree(exported[0].parent, "run")), exporter.calibration_pixels
    (run / "export/export.json").write_text('{"files": [')
    monkeypatch.setattr(exporter, "calibration_pixels", lambda *given: calibrate(*given) * 0.02 + 0.3)
    monkeypatch.setattr(exporter, "candidates", lambda *given: iter([next(recovery.candidates(*given))]))
    result = cli("export", run, "--target", "openvino,litert", "--precision", "int8", "--limit", 20, "--json")
    table = json.loads(result.stdout)
    assert result.exit_code == 3 and table["fastest"] is None and "export.json was damaged" in table["warnings"][0]
    assert [row["path"] for row in table["files"]] == ["student.int8.failed.xml", "student.int8.failed.tflite"]
    assert {row["path"]: row["passed"] for row in table["earlier_files"]} == dict.fromkeys(FILES, True)
    for good in exported[0].glob("student.*"):
        assert (run / "export" / good.name).read_bytes() == good.read_bytes()
    assert "figures are lost" in (run / "report.html").read_text()
    assert robustc.Predictor(run / "export/student.int8.failed.xml").classes


def test_damaged_files_and_missing_runtimes_are_named(exported, photos, monkeypatch):
    folder = exported[0]
    Path("cut.tflite").write_bytes((folder / "student.int8.tflite").read_bytes()[:9000])
    Path("cut.xml").write_bytes((folder / "student.int8.xml").read_bytes()[:9000])
    shutil.copy(folder / "student.int8.xml", "lone.xml")
    assert "not a whole LiteRT file" in refused("predict", "cut.tflite", photos[0])
    assert "not a whole OpenVINO file" in refused("evaluate", "cut.xml")
    assert "needs its weights, lone.bin" in refused("predict", "lone.xml", photos[0])
    shutil.copy(folder / "student.fp32.bin", "lone.bin")
    assert "not written with this lone.bin" in refused("predict", "lone.xml", photos[0])
    assert "on the CPU" in refused("predict", folder / "student.int8.tflite", photos[0], "--device", "cuda")
    assert "Did you mean 'litert'?" in refused("export", folder.parent, "--target", "lite-rt2")
    assert "Add --precision int8" in refused("export", folder.parent, "--full-range")
    for target, module in (("litert", "ai_edge_litert.interpreter"), ("openvino", "openvino")):
        monkeypatch.setitem(sys.modules, module, None)
        assert f"pip install '.[{target}]'" in refused("export", folder.parent, "--target", target)


@pytest.mark.parametrize(
    ("arch", "shape"),
    [
        ("wrn-10-1-swish", {"size": 30, "input_size": 16, "width": 1}),
        ("timm/test_efficientnet", {"size": 64, "input_size": 32, "channels": 1}),
        ("resnet18", {"size": 64, "stem_stride": 4}),
        ("timm/test_vit", {"patch_size": 4}),
    ],
)
def test_other_networks_convert_and_are_read_back(arch, shape):
    model = network(arch, **shape)
    graph, x = to_onnx(model), torch.rand_like(model.blank_images(8))
    expected, int8 = model(x).detach().numpy(), Int8(x.numpy(), (), False, quantise(graph, x.numpy()))
    about = {"classes": json.dumps(list("abcde")), "image_size": str(x.shape[2]), "channels": str(x.shape[1])}
    for name in ("openvino", "litert"):
        if (name, arch) == ("litert", "timm/test_vit"):
            with pytest.raises(robustc.InputError, match="--target openvino"):
                TARGETS[name].check_graph(graph)
            continue
        for precision, tolerance in (("fp32", 1e-4), ("int8", 0.2)):
            target, path = TARGETS[name], Path(TARGETS[name].file_name(precision))
            source = Source(precision, graph, about | {"precision": precision}, int8 if precision == "int8" else None)
            target.write(source, path)
            for logits in (target.open(path).logits(x.numpy()), TorchGraph(target.graph(path), CPU)(x)):
                np.testing.assert_allclose(logits, expected, atol=tolerance * np.ptp(expected))


def test_the_examples_give_robustcs_labels(exported, photos):
    def printed(*command, **options):
        return subprocess.run(command, capture_output=True, check=True, **options).stdout.decode().splitlines()

    for name in ("student.int8.tflite", "student.fp16.tflite"):
        labels = [row["label"] for row in robustc.predict(exported[0] / name, photos)]
        assert printed(sys.executable, EXAMPLES / "classify_litert.py", exported[0] / name, *photos) == labels
    if not shutil.which("g++") or sys.platform != "linux":
        pytest.skip("the C++ example needs g++, on Linux")
    home, path = Path(import_openvino().__file__).parent, exported[0] / "student.int8.xml"
    library = next((home / "libs").glob("libopenvino.so*"))
    flags = ["-std=c++17", f"-I{home / 'include'}", library, f"-Wl,-rpath,{library.parent}"]
    printed("g++", EXAMPLES / "classify_openvino.cpp", *flags, "-o", "classify")
    predictor, places = robustc.Predictor(path), printed("./classify", path, input=sample_test(10).images.tobytes())
    assert [predictor.classes[int(place)] for place in places] == [row["label"] for row in predictor.predict(photos)]


def test_bench_students_gives_a_row_for_each_precision_and_installed_runtime(monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino", None)
    result = cli("bench", "students", "wrn-10-1", "--image-size", 16, "--json")
    rows = json.loads(result.stdout)["students"]
    assert "pip install '.[openvino]'" in result.stderr and all(row["latency_ms"] > 0 for row in rows)
    sizes = {(row["runtime"].split()[0], row["precision"]): row["bytes"] for row in rows}
    for runtime in ("onnxruntime", "litert"):
        assert sizes[runtime, "fp32"] > 4 * 77_000 > sizes[runtime, "fp16"] > sizes[runtime, "int8"] > 77_000
    assert "resnet18" in refused("bench", "students", "resnet81")
