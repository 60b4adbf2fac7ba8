import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import numpy_helper
from PIL import Image, ImageOps

import robustc
from helpers import (
    cli,
    cli_json,
    export_quickly,
    modules_imported_by,
    refused,
    sample_pixels,
    sample_test,
    write_sample_npz,
)
from robustc.networks.onnx_operators import OPERATORS
from robustc_export import exporter, recovery
from robustc_export.targets.onnx import CUDA, OnnxRuntime

pytestmark = pytest.mark.slow
FILES = ["student.onnx", "student.fp16.onnx", "student.int8.onnx"]


@pytest.fixture(scope="module")
def exported(train_once, tmp_path_factory):
    run = Path(shutil.copytree(train_once("starship"), tmp_path_factory.mktemp("exported") / "run"))
    return run, robustc.export(run, precision=["fp32", "FP16", "int8"], limit=100, max_drop=4, device="cpu")


@pytest.fixture
def exported_copy(exported):
    return Path(shutil.copytree(exported[0], "run"))


def session(path):
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def scaled(model, suffix, factor):
    for tensor in model.graph.initializer:
        if tensor.name.endswith(suffix):
            array = numpy_helper.to_array(tensor)
            tensor.CopyFrom(numpy_helper.from_array((array * factor).astype(array.dtype), tensor.name))
    return model


def test_the_table_holds_each_files_own_figures(exported):
    run, result = exported
    assert json.loads((run / "export/export.json").read_text()) == result
    assert [row["path"] for row in result["files"]] == FILES and result["passed"] and result["trivial"] == 10
    x, labels = sample_pixels(100)
    for row in result["files"]:
        path = run / "export" / row["path"]
        logits = session(path).run(None, {"pixels": x.numpy()})[0]
        assert row["clean"] == (logits.argmax(1) == labels.numpy()).sum()
        assert row["bytes"] == path.stat().st_size and row["runtime"].endswith("CPU")
        assert abs(row["robust"] - result["reference"]["robust"]) <= 4 and row["robust"] < row["clean"]
        assert row["latency_ms"] <= row["latency_p95_ms"] and row["path"] in (run / "report.html").read_text()
        assert "transfer-pgd" in row["attacks"] and row["gradients"] == "its graph in PyTorch and the fp32 student"
    fp32, fp16, int8 = (row["bytes"] for row in result["files"])
    assert int8 < fp16 < fp32


@pytest.mark.parametrize(("name", "tolerance"), list(zip(FILES, [1e-4, 0.03, 0.4], strict=True)))
def test_a_file_runs_at_any_batch_size_and_matches_torch(exported, name, tolerance):
    path, x = exported[0] / "export" / name, sample_pixels(64)[0]
    onnx.checker.check_model(path, full_check=True)
    expected = robustc.load(exported[0])(x).detach().numpy()
    for size in (1, 3, 64):
        np.testing.assert_allclose(
            session(path).run(None, {"pixels": x[:size].numpy()})[0], expected[:size], atol=tolerance
        )
    for local in (sys.prefix, str(Path(robustc.__file__).parent), str(exported[0])):
        assert local.encode() not in path.read_bytes()


def test_the_metadata_alone_reproduces_robustcs_labels_on_photos(exported):
    run, path = exported[0], exported[0] / "export/student.onnx"
    Path("photos").mkdir()
    for number, image in enumerate(sample_test(10).images):
        ImageOps.expand(Image.fromarray(image[..., 0]).resize((90, 90)), (20, 0)).convert("RGB").save(
            f"photos/{number}.jpg"
        )
    about, labels = session(path).get_modelmeta().custom_metadata_map, []
    assert about["weights_sha256"] == json.loads((run / "manifest.json").read_text())["weights_sha256"]
    assert (json.loads(about["threat"]), about["gate"]) == ({"norm": "linf", "eps": 0.1}, "passed")
    for photo in sorted(Path("photos").iterdir()):
        square = Image.open(photo).convert("L").crop((20, 0, 110, 90))
        pixels = np.asarray(square.resize([int(about["image_size"])] * 2, Image.Resampling.BICUBIC), np.float32) / 255
        labels.append(json.loads(about["classes"])[session(path).run(None, {"pixels": pixels[None, None]})[0].argmax()])
    assert len(set(labels)) > 4

    modules, printed = modules_imported_by("predict", path, "photos", "--json")
    assert "onnxruntime" in modules and not modules & {"torch", "onnx", "matplotlib"}
    from_file, from_run = json.loads(printed), cli_json("predict", run, "photos")
    assert [row["label"] for row in from_file] == [row["label"] for row in from_run] == labels
    assert from_file[0]["confidence"] == pytest.approx(from_run[0]["confidence"], abs=1e-4)
    assert robustc.Predictor(path).predict(Image.open("photos/3.jpg"))[0]["label"] == labels[3]

    manual = (Path(__file__).parents[2] / "docs/export.md").read_text()
    shutil.copy(path, "student.onnx")
    for number, label in enumerate(labels):
        shutil.copy(f"photos/{number}.jpg", "photo.jpg")
        exec(manual.partition("```python")[2].partition("```")[0], names := {})
        assert names["label"] == label


def test_a_naturally_trained_int8_file_scores_near_zero(natural_run):
    export_quickly(natural_run, precision="int8")
    shutil.copy(natural_run / "export/student.int8.onnx", "alone.onnx")
    report = cli_json("evaluate", "alone.onnx", "--suite", "quick", "--limit", 100, "--eps", 0.2)
    assert report["clean"] > 60 and report["attacks"]["pgd-20"] <= 1
    assert report["gradients"] == "its graph in PyTorch" and Path("alone.onnx.report/report.html").exists()


def test_a_file_with_no_gradients_says_that_it_met_only_black_box_attacks(exported_copy, monkeypatch):
    monkeypatch.delitem(OPERATORS, "Relu")
    at_home = robustc.evaluate(exported_copy / "export/student.onnx", suite="quick", limit=30)
    assert at_home["gradients"].startswith("the fp32 student") and "pgd-20" in at_home["attacks"]
    shutil.copy(exported_copy / "export/student.onnx", "alone.onnx")
    alone = robustc.evaluate("alone.onnx", suite="quick", limit=30)
    assert (alone["suite"], list(alone["attacks"]), alone["gradients"]) == (
        "black-box",
        ["transfer-mim", "square-1000"],
        None,
    )
    assert any("Only black-box attacks" in warning and "Relu" in warning for warning in alone["warnings"])
    assert alone["robust"] < alone["clean"]
    robustc.evaluate(exported_copy / "export/student.onnx", attacks="fgsm", limit=4)
    assert json.loads((exported_copy / "export/student.onnx.report/report.json").read_text())["suite"] == "quick"
    assert "no gradients" in refused("evaluate", "alone.onnx", "--attack", "pgd")


@pytest.mark.usefixtures("short_attacks")
def test_a_ruined_quantisation_trips_the_gate_and_does_not_replace_the_good_file(exported_copy, monkeypatch):
    quantise, good = recovery.quantise, contents(exported_copy / "export")
    monkeypatch.setattr(recovery, "quantise", lambda model, pixels, *rest: quantise(model, pixels * 0.05 + 0.3, *rest))
    monkeypatch.setattr(recovery, "_TUNING_STEPS", 3)
    result = cli("export", exported_copy, "--precision", "int8", "--limit", 40, "--json")
    assert result.exit_code == 3 and "failed the gate: it lost" in result.stderr
    document = json.loads(result.stdout)
    (row,) = document["files"]
    assert (row["path"], row["passed"]) == ("student.int8.failed.onnx", False)
    assert row["tries"][0]["float_layers"] == 0 < row["tries"][1]["float_layers"] and row["tries"][-1]["fine_tuned"]
    assert [earlier["path"] for earlier in document["earlier_files"]] == FILES
    assert all(contents(exported_copy / "export")[name] == good[name] for name in FILES)
    Image.new("L", (28, 28)).save("black.png")
    assert "failed its export gate" in cli("predict", exported_copy / "export" / row["path"], "black.png").stderr


@pytest.mark.usefixtures("short_attacks")
def test_an_output_that_is_not_finite_on_a_white_image_alone_fails(robust_run, monkeypatch):
    (robust_run / "report.json").unlink()  # a run that was never evaluated exports like any other
    logits = OnnxRuntime.logits

    def nan_on_white(runtime, pixels):
        return np.where(pixels.min((1, 2, 3))[:, None] == 1, np.float32("nan"), logits(runtime, pixels))

    monkeypatch.setattr(OnnxRuntime, "logits", nan_on_white)
    (row,) = robustc.export(robust_run, limit=20)["files"]
    assert (row["path"], row["passed"], row["problems"]) == ("student.onnx", False, ["it gave NaN or infinity"])


@pytest.mark.usefixtures("short_attacks")
def test_an_fp16_overflow_is_caught_even_where_the_cpu_hides_it(robust_run, monkeypatch):
    to_onnx = exporter.to_onnx
    monkeypatch.setattr(exporter, "to_onnx", lambda *args, **keys: scaled(to_onnx(*args, **keys), "conv1.weight", 12))
    (row,) = robustc.export(robust_run, precision="fp16", limit=20, max_drop=100)["files"]
    assert any("overflows fp16" in problem for problem in row["problems"])


@pytest.mark.usefixtures("short_attacks")
def test_an_interrupted_export_keeps_the_files_that_had_passed(robust_run, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(exporter, "calibration_pixels", interrupt)
    (robust_run / "report.json").write_text("{")
    result = cli("export", robust_run, "--precision", "fp32", "--precision", "int8", "--limit", 10)
    assert result.exit_code == 130 and "report.json is missing or damaged" in result.stderr
    assert set(contents(robust_run / "export")) == {"student.onnx", "export.json"}
    table = json.loads((robust_run / "export/export.json").read_text())
    assert [row["passed"] for row in table["files"]] == [True] and not table["passed"]
    assert "stopped early" in table["warnings"][-1] and not list(robust_run.glob(".export*"))


def test_full_range_weights_are_used_only_when_asked_for(exported, robust_run):
    def largest(run):
        weights = onnx.load(run / "export/student.int8.onnx").graph.initializer
        return max(
            np.abs(numpy_helper.to_array(each)).max()
            for each in weights
            if len(each.dims) == 4 and each.data_type == each.INT8
        )

    export_quickly(robust_run, precision="int8", full_range=True)
    assert (largest(exported[0]), largest(robust_run)) == (64, 127)


def test_files_open_in_the_oldest_onnx_runtime_that_the_manual_names(exported):
    oldest, x = Path(sys.prefix, "oldest-onnxruntime"), sample_pixels(8)[0].numpy()
    assert {onnx.load(exported[0] / "export" / name).ir_version for name in FILES} == {8}
    if not oldest.is_dir():
        pytest.skip("scripts/test.sh installs it, on Python 3.11")
    np.save("x.npy", x)
    script = """import sys, numpy, onnxruntime
print(onnxruntime.__version__)
sessions = [onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]) for path in sys.argv[1:]]
numpy.save("logits.npy", [each.run(None, {"pixels": numpy.load("x.npy")})[0] for each in sessions])"""
    paths = [exported[0] / "export" / name for name in FILES]
    environment = os.environ | {"PYTHONPATH": str(oldest)}
    done = subprocess.run([sys.executable, "-S", "-c", script, *paths], env=environment, capture_output=True)
    assert done.stdout.startswith(b"1.15.") and done.returncode == 0, done.stderr
    for path, logits, tolerance in zip(paths, np.load("logits.npy"), [1e-4, 0.03, 0.1], strict=True):
        np.testing.assert_allclose(logits, session(path).run(None, {"pixels": x})[0], atol=tolerance)


def test_bad_input_is_refused_by_name(exported, monkeypatch):
    run, path = exported[0], exported[0] / "export/student.onnx"
    Path("cut.onnx").write_bytes(path.read_bytes()[:5000])
    Path("notes.png").write_text("not an image")
    bare = onnx.load(path)
    del bare.metadata_props[:]
    onnx.save(bare, "bare.onnx")
    assert "cut.onnx is not a whole ONNX file" in refused("predict", "cut.onnx", "notes.png")
    assert "cut.onnx is not a whole ONNX file" in refused("evaluate", "cut.onnx", "--data", "sample")
    assert "bare.onnx does not name its classes" in refused("predict", "bare.onnx", "notes.png")
    assert "notes.png cannot be read" in refused("predict", path, "notes.png")
    assert "gone.png was not found" in refused("predict", path, "gone.png")
    assert "not trained on: x" in refused("evaluate", path, "--data", write_sample_npz("d.npz", ["x", "Bag"]))
    assert "Did you mean 'int8'?" in refused("export", run, "--precision", "int4")
    assert "from 0 to 100" in refused("export", run, "--max-drop", "nan")
    with pytest.raises(robustc.InputError, match="float pixels"):
        robustc.Predictor(path).logits(np.zeros((1, 1, 28, 28), np.uint8))
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    assert "cannot use CUDA" in refused("predict", path, "notes.png", "--device", "cuda")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "pip install '.[cpu]'" in refused("export", run)


@pytest.mark.gpu
@pytest.mark.real_gpu
def test_on_a_gpu_files_are_attacked_with_gradients_from_it(robust_run):
    result = robustc.export(robust_run, precision=["fp32", "fp16", "int8"], limit=200, max_drop=3)
    assert result["passed"] and result["device"] == torch.cuda.get_device_name(0)
    assert result["files"][2]["runtime"].endswith("CPU")


@pytest.mark.gpu
@pytest.mark.skipif(CUDA not in onnxruntime.get_available_providers(), reason="needs the gpu extra")
def test_on_a_gpu_float_files_run_on_the_cuda_provider(exported):
    path, x = exported[0] / "export/student.onnx", sample_pixels(8)[0].numpy()
    on_gpu = robustc.Predictor(path, "cuda")
    assert on_gpu.runtime.endswith("CUDA")
    np.testing.assert_allclose(on_gpu.logits(x), robustc.Predictor(path, "cpu").logits(x), atol=1e-4)


def test_the_doctor_tells_what_is_usable_and_how_to_get_the_rest(monkeypatch):
    def checks():
        return {check["name"]: check for check in cli_json("doctor")["checks"]}

    found = checks()
    assert found["ONNX Runtime"]["usable"] and found["ONNX Runtime"]["cure"] is None
    assert found["CUDA for training"]["usable"] == torch.cuda.is_available()
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    missing = checks()["ONNX Runtime"]
    assert not missing["usable"] and "pip install '.[cpu]'" in missing["cure"]
    assert "'.[cpu]'" in cli("doctor").stdout
