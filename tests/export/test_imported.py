"""Other people's LiteRT and OpenVINO files.

Those in keras/ are one small network that learned the sample's classes in reverse order, on pixels from -1 to 1.
TensorFlow 2.22 converted them, and tflite-support 0.4.4 wrote their metadata.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from ai_edge_litert.interpreter import Interpreter

import robustc
from helpers import refused, sample_pixels
from robustc_export.targets import litert_reader
from robustc_export.targets.openvino import import_openvino, openvino_core

pytestmark = pytest.mark.slow
KERAS = Path(__file__).parent / "keras"
TEST = {"data": "sample", "limit": 50, "eps": 0.1, "attacks": "pgd-10"}


def accuracy_by_litert_alone(path):
    (x, labels), interpreter = sample_pixels(50), Interpreter(str(path))
    interpreter.allocate_tensors()
    (pixels,), (scores,), right = interpreter.get_input_details(), interpreter.get_output_details(), 0
    for image, label in zip(x.permute(0, 2, 3, 1).numpy()[:, None], labels, strict=True):
        interpreter.set_tensor(
            pixels["index"], np.uint8(np.rint(image * 255)) if "uint8" in path.name else image * 2 - 1
        )
        interpreter.invoke()
        right += 9 - interpreter.get_tensor(scores["index"]).argmax() == label
    return 2 * int(right)


@pytest.mark.parametrize("name", ["fp32.tflite", "uint8.tflite"])
def test_a_tflite_file_is_read_by_its_metadata_and_attacked_with_gradients(name):
    report = robustc.evaluate(shutil.copy(KERAS / name, "."), **TEST)
    assert report["clean"] == accuracy_by_litert_alone(KERAS / name) > 65 and report["robust"] < 25
    assert report["gradients"] == "its graph in PyTorch" and Path(f"{name}.report/report.html").exists()
    assumed = " ".join(report["assumed"])
    assert all(words in assumed for words in ("ends in Softmax", "and std 0.5.", "by name"))


def test_a_file_whose_graph_cannot_be_rebuilt_meets_black_box_attacks(monkeypatch):
    monkeypatch.delitem(litert_reader._ALIKE, "LOGISTIC")
    assert "LOGISTIC" in refused("evaluate", shutil.copy(KERAS / "fp32.tflite", "."), "--data=sample", "--attack=pgd")
    report = robustc.evaluate("fp32.tflite", **TEST | {"attacks": "square-50"})
    assert report["gradients"] is None and report["robust"] < report["clean"]


@pytest.mark.parametrize(("name", "stated"), [("fp32.tflite", {"mean": 0.5, "std": 0.5}), ("uint8.tflite", {})])
def test_an_openvino_file_gives_the_figures_of_the_file_that_it_was_made_from(name, stated):
    model = openvino_core().read_model(KERAS / name)
    import_openvino().save_model(model, "theirs.xml", compress_to_fp16=False)
    classes = np.load(Path(robustc.__file__).parent / "data/sample/fashion_mnist.npz")["classes"][::-1].tolist()
    report = robustc.evaluate("theirs.xml", classes=classes, **stated, **TEST)
    source = robustc.evaluate(shutil.copy(KERAS / name, "."), **TEST)
    assert abs(report["clean"] - source["clean"]) <= 4 and report["robust"] < 25
    assert report["gradients"] == "its graph in PyTorch" and report["runtime"].startswith("openvino")


def test_an_openvino_file_with_two_outputs_asks_which():
    ov, weight = import_openvino(), np.random.default_rng(0).normal(size=(192, 4)).astype(np.float32)
    ops = ov.opset13
    pixels = ops.parameter([-1, 3, 8, 8], np.float32)
    scores = ops.matmul(ops.reshape(pixels, [-1, 192], False), weight, False, False)
    model = ov.Model([ops.negative(scores), ops.softmax(scores, 1)], [pixels])
    for output, name in zip(model.outputs, ("doubts", "scores"), strict=True):
        output.set_names({name})
    ov.save_model(model, "two.xml", compress_to_fp16=False)
    x = torch.rand(9, 3, 8, 8)
    data = x, (x.flatten(1) @ torch.from_numpy(weight)).argmax(1)
    with pytest.raises(robustc.InputError, match="--output one of: doubts, scores"):
        robustc.evaluate("two.xml", data=data)
    report = robustc.evaluate("two.xml", data=data, output="scores", attacks="fgsm", eps=0.3)
    assert (report["clean"], report["robust"]) == (100, 0)


def test_what_is_no_image_classifier_is_refused():
    ov = import_openvino()
    ov.save_model(ov.Model([ov.opset13.relu(words := ov.opset13.parameter([1, 9], np.float32))], [words]), "text.xml")
    assert "one input is images" in refused("evaluate", "text.xml", "--data", "sample")
    Path("notes.tflite").write_text("no model")
    assert "not a whole LiteRT file" in refused("evaluate", "notes.tflite", "--data", "sample")
    Path("page.xml").write_text("<html/>")
    assert "page.bin" in refused("evaluate", "page.xml", "--data", "sample")
    assert "robustc export" in refused("predict", KERAS / "fp32.tflite", "page.xml")
