"""Other people's ONNX files, checkpoints and hub models."""

import json
import shlex
import shutil
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import timm
import torch
import transformers
from onnxruntime.quantization import QuantType, quantize_dynamic
from PIL import Image
from torch import nn

import robustc
from helpers import TINY, cli, cli_json, model_of, refused, scene, write_scenes
from robustc.data.listing import Split
from robustc.models.adapt import with_its_own_pixels
from robustc.models.outputs import match_outputs
from robustc.models.stated import read_stated
from robustc.open_model import open_model
from robustc_app.service import Demo

pytestmark = pytest.mark.slow


class Wrapped(nn.Module):
    def __init__(self, model, before, after):
        super().__init__()
        self.model, self.before, self.after = model, before, after

    def forward(self, x):
        return self.after(self.model(self.before(x)))


def same(x):
    return x


def exported(mine, before=same, after=same, example=None, name="mine.onnx", **options):
    example = torch.zeros(1, 1, 28, 28) if example is None else example
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(Wrapped(mine.model, before, after).eval(), (example,), name, **{"dynamo": False} | options)
    return name


def audited(model, mine, **keys):
    keys = {"data": "sample", "limit": 60, "attacks": "pgd-10", "eps": 0.15} | keys
    return robustc.evaluate(model, classes=mine.classes, **keys)


FILES = {
    "torch's defaults, with its weights beside it": {"dynamo": True, "verbose": False},
    "normalised inside, with a saturated softmax": {
        "before": lambda x: 2 * x - 1,
        "after": lambda y: (99 * y).softmax(1),
    },
    "opset 9, a batch of 7 and log-probabilities": {
        "example": torch.zeros(7, 1, 28, 28),
        "after": lambda y: y.log_softmax(1),
        "opset_version": 9,
    },
    "NHWC bytes in and the class first out": {
        "example": torch.zeros(1, 28, 28, 1, dtype=torch.uint8),
        "before": lambda x: x.permute(0, 3, 1, 2).float() / 127.5 - 1,
        "after": lambda y: (y.argmax(1), y.softmax(1)),
    },
    "0 to 255, any batch": {"before": lambda x: x / 127.5 - 1, "input_names": ["in"], "dynamic_axes": {"in": {0: "n"}}},
}


@pytest.mark.parametrize("kind", FILES)
def test_an_onnx_file_has_its_modules_accuracy_and_is_fooled(mine, kind):
    known = {"mean": "0.5", "std": "0.5"} if "before" not in FILES[kind] else {}
    report = audited(exported(mine, **FILES[kind]), mine, **known)
    assert report["clean"] == mine.clean and report["robust"] < 5
    assert report["gradients"] == "its graph in PyTorch" and Path("mine.onnx.report/MODEL_CARD.md").exists()


def test_a_dynamically_quantised_file_still_gives_gradients(mine):
    quantize_dynamic(exported(mine, lambda x: 2 * x - 1), "int8.onnx", weight_type=QuantType.QUInt8)
    report = audited("int8.onnx", mine)
    assert abs(report["clean"] - mine.clean) < 4 and report["robust"] < 5 and report["gradients"]


def test_the_command_in_the_report_repeats_it_and_thresholds_set_the_exit_code(mine):
    model = onnx.load(exported(mine))
    onnx.helper.set_model_props(model, {"names": str(dict(enumerate(mine.classes)))})
    onnx.save(model, "my model.onnx")
    words = (
        "evaluate",
        "my model.onnx",
        "--data",
        "sample",
        "--limit",
        60,
        "--attack",
        "pgd-3",
        "--mean",
        127.5,
        "--std",
        127.5,
    )
    report = cli_json(*words, "--min-clean", mine.clean)
    assert report["passed"] and report["clean"] == mine.clean and report["eps"] == 8 / 255
    again = cli(*shlex.split(report["command"])[1:], "--min-robust", 99, "--json")
    assert again.exit_code == 3 and "below --min-robust 99" in again.stderr
    assert json.loads(again.stdout)["robust"] == report["robust"]
    assert "takes only 28 px" in refused(*words, "--image-size", 32)


@pytest.mark.usefixtures("short_attacks")
def test_an_onnx_file_teaches_and_stands_beside_its_student(mine):
    model = onnx.load(exported(mine, lambda x: 2 * x - 1, lambda y: y.flip(1).softmax(1)))
    onnx.helper.set_model_props(model, {"labels": json.dumps(mine.classes[::-1])})
    onnx.save(model, "mine.onnx")
    keys = TINY | {"teacher.weights": "mine.onnx", "evaluate.limit": 60, "natural_twin": False}
    run = robustc.distill("quickstart", keys, "run")
    assert (run["teacher"]["arch"], run["teacher"]["clean"]) == ("onnx", mine.clean)
    assert "| Teacher | mine.onnx |" in Path("run/MODEL_CARD.md").read_text()

    table = cli_json("compare", "mine.onnx", "run")
    assert table["comparable"] and [(row["run"], row["clean"]) for row in table["runs"]] == [
        ("run", run["clean"]),
        ("mine.onnx", mine.clean),
    ]
    assert {(row["eps"], row["suite"], row["images"]) for row in table["runs"]} == {(0.1, "screened", 60)}
    assert "mine.onnx" in cli("compare", "mine.onnx.report", "run").stdout

    demo = Demo("run", ["mine.onnx"])
    answers = demo.attack((mine.x[0] * 255).byte().permute(1, 2, 0).numpy(), demo.usual_settings())["models"]
    assert answers[0]["role"] == "yours" and answers[0]["before"][0] == pytest.approx(
        answers[-1]["before"][0], abs=1e-3
    )
    assert answers[0]["reference"] == mine.classes[mine.model(2 * mine.x[:1] - 1).argmax()]


@pytest.mark.usefixtures("short_attacks")
def test_a_checkpoint_is_hardened_and_compared_on_the_images_that_the_run_held_out():
    write_scenes(Path("photos"), {"cat": 14, "dog": 14})
    model = timm.create_model("test_resnet", num_classes=2).eval()
    torch.save({"state_dict": model.state_dict(), "class_to_idx": {"dog": 0, "cat": 1}}, "mine.pt")
    assert "Add --arch" in refused("evaluate", "mine.pt", "--data", "photos")
    keys = {"student.arch": "timm/test_resnet", "student.weights": "mine.pt", "data.source": "photos"}
    run = robustc.distill("harden", keys | {"data.image_size": 32, "train.max_steps": 1, "train.lr": 1e-9}, "run")
    assert any("If mine.pt was trained on that folder" in warning for warning in run["warnings"])
    hardened = robustc.load("run").plain_state_dict()
    torch.testing.assert_close(hardened["fc.weight"], model.fc.weight[[1, 0]])
    model.load_state_dict(hardened)

    table = cli_json("compare", "run", "mine.pt", "--arch", "timm/test_resnet", "--image-size", 32)
    assert table["comparable"] and [row["images"] for row in table["runs"]] == [run["images"]] * 2 and run["images"] < 9
    beside = robustc.evaluate("run", attacks="fgsm", baseline="mine.pt", arch="timm/test_resnet", image_size=32)
    assert beside["baseline"]["clean"] == table["runs"][1]["clean"]


def logits_by_robustc(name, files, classes):
    images = Split(np.array(files, object), np.zeros(len(files), int))
    model, images = with_its_own_pixels(open_model(name, device="cpu"), images, classes)
    return model.logits(torch.tensor(images.images).permute(0, 3, 1, 2) / 255), model


@pytest.fixture
def photos():
    for seed, size in enumerate([(500, 333), (301, 420), (160, 160)]):
        scene(seed, size).save(f"{seed}.png")
    return sorted(Path().glob("*.png"))


def test_a_timm_model_gets_timms_own_preprocessing(photos):
    logits, ours = logits_by_robustc("timm/resnet18.a1_in1k", photos, ["n02206856"])
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    expected = model(torch.stack([transform(Image.open(photo)) for photo in photos]))
    torch.testing.assert_close(logits, expected, atol=1e-4, rtol=0)
    assert ours.rows == [309] and ours.classes[310].startswith("ant")
    assert ours.origin.licence == "apache-2.0"
    torch.testing.assert_close(logits_by_robustc(model, photos, ["bee"])[0], logits)


@pytest.mark.parametrize("family", ["ViT", "ConvNext"])
def test_a_transformers_folder_gets_its_own_processors_pixels(photos, family):
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    shape = shape if family == "ViT" else {"hidden_sizes": [8] * 4, "depths": [1] * 4}
    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(
        image_size=32, id2label={0: "cat, kitty", 1: "dog"}, initializer_range=0.5, **shape
    )
    model = getattr(transformers, f"{family}ForImageClassification")(config).eval()
    size = {"height": 32, "width": 32} if family == "ViT" else {"shortest_edge": 32}
    processor = getattr(transformers, f"{family}ImageProcessor")(size=size)
    for part in (model, processor):
        part.save_pretrained("repository")
    logits, ours = logits_by_robustc("repository", photos, ["Kitty"])
    expected = model(**processor([Image.open(photo) for photo in photos], return_tensors="pt")).logits
    torch.testing.assert_close(logits, expected, atol=0.03 * expected.abs().max().item(), rtol=0)
    assert ours.rows == [0]
    shutil.rmtree("repository")
    getattr(transformers, f"{family}Model")(config).save_pretrained("repository")
    assert "no last layer" in refused("evaluate", "repository", "--data", "sample")


def test_class_names_are_read_as_people_save_them():
    files = {
        "plain.txt": "café\ndog\n".encode(),
        "windows.txt": "café \r\ndog\r\n\r\n".encode("utf-8-sig"),
        "notepad.txt": "café\r\ndog".encode("utf-16"),
        "row.csv": "café, dog\n".encode(),
        "list.json": json.dumps(["café", "dog"]).encode(),
        "by_name.json": json.dumps({"dog": 1, "café": 0}).encode(),
        "config.json": json.dumps({"id2label": {"1": "dog", "0": "café"}}).encode(),
    }
    for name, content in files.items():
        Path(name).write_bytes(content)
        assert read_stated(classes=name).classes == ["café", "dog"], name
    assert read_stated(mean="[0.1, 0.2, 0.3]", std=0.5).preprocessing.normalisation.std == (0.5,) * 3


def test_classes_are_never_matched_against_what_the_model_says():
    def rows(classes, outputs, labels):
        return match_outputs(replace(model_of(None, 0), classes=labels or []), classes, True, outputs)[0].rows

    assert rows(["2", "7"], 10, None) == [2, 7] and rows(["a", "b"], 2, ["LABEL_0", "LABEL_1"]) == [0, 1]
    for classes, outputs, labels in (
        (["cat", "dog"], 2, ["dog", "bird"]),
        (["crane", "bee"], 1000, None),
        (["a"], 3, None),
    ):
        with pytest.raises(robustc.InputError, match="--classes"):
            rows(classes, outputs, labels)
