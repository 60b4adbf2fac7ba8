"""Figures, gates and cards that must not flatter, on linear models whose right answers are known."""

import json
import unicodedata
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from PIL import Image

import robustc
from helpers import cli
from robustc.classes import match_classes
from robustc.data.listing import Split
from robustc.data.split import sampled

pytestmark = pytest.mark.slow
COLOURS = np.array([(red, green, blue) for red in (20, 128, 235) for green in (20, 235) for blue in (20, 235)])


def folders(names, size=(8, 8)):
    """A flat image of each colour."""
    for name, colour in zip(names, COLOURS, strict=False):
        Path("photos", name).mkdir(parents=True)
        Image.new("RGB", size, tuple(colour)).save(f"photos/{name}/1.png")


def nearest(colours, pixels=64, white=1):
    centres = colours / 255
    return np.repeat(centres, pixels, 1) * 20 / pixels / white, -10 * np.square(centres).sum(1)


def linear(heads, shape=(3, 8, 8), **metadata):
    nodes, tensors, outputs = [helper.make_node("Flatten", ["x"], ["flat"])], [], []
    for name, parts in heads.items():
        tensors += [numpy_helper.from_array(np.float32(part), f"{name}{number}") for number, part in enumerate(parts)]
        nodes.append(helper.make_node("Gemm", ["flat", f"{name}0", f"{name}1"], [name], transB=1))
        outputs.append(helper.make_tensor_value_info(name, 1, ["n", len(parts[1])]))
    graph = helper.make_graph(nodes, "-", [helper.make_tensor_value_info("x", 1, ["n", *shape])], outputs, tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)
    helper.set_model_props(model, metadata)
    onnx.save(model, "mine.onnx")


def audit(**keys):
    return robustc.evaluate("mine.onnx", data=Path("photos").resolve(), **{"suite": "quick"} | keys)


@pytest.mark.parametrize(("order", "stated"), [(int, True), (str, True), (int, False), (str, False)])
def test_numbered_classes_are_read_in_either_order(order, stated):
    folders(names := [str(number) for number in range(12)])
    outputs = sorted(names, key=order)
    linear({"y": nearest(COLOURS[list(map(int, outputs))])}, **{"labels": json.dumps(outputs)} if stated else {})
    assert audit(eps=0)["clean"] == 100


def test_a_stated_order_and_range_of_the_channels_are_followed():
    folders("abcd")
    stated = {"Image.BitmapPixelFormat": "Bgr8", "Image.NominalPixelRange": "NominalRange_0_255"}
    linear({"y": nearest(COLOURS[:4, ::-1], white=255)}, **stated)
    assert audit(eps=0)["clean"] == 100


def test_an_auxiliary_output_is_passed_over_and_a_second_head_is_refused():
    folders("abc")
    right, wrong = nearest(COLOURS[:3]), nearest(COLOURS[[1, 2, 0]])
    linear({"aux_logits": wrong, "output": right})
    assert audit(eps=0)["clean"] == 100
    linear({"shape": wrong, "tint": right})
    with pytest.raises(robustc.InputError, match="'shape' and 'tint'"):
        audit()
    assert [audit(eps=0, output=name)["clean"] for name in ("shape", "tint")] == [0, 100]
    with pytest.raises(robustc.InputError, match="one of: shape, tint"):
        audit(output="hue")


@pytest.mark.parametrize("stated", [{}, {"Image.BitmapPixelFormat": "Bgr8"}])
def test_a_flag_gives_the_order_of_the_channels_and_swaps_them_only_once(stated):
    folders("abcd")
    linear({"y": nearest(COLOURS[:4, ::-1])}, **stated)
    clean = [audit(eps=0, mean=0, std=1, channels=order)["clean"] for order in ("BGR", "rgb")]
    assert clean[0] == 100 > clean[1]


def test_a_model_in_caffes_style_is_found_out():
    folders(names := "abcdefghijkl")
    weight, bias = nearest(COLOURS[:, ::-1], white=255)
    linear({"y": (weight, bias + weight @ np.repeat([103.939, 116.779, 123.68], 64))}, labels=json.dumps([*names]))
    report = audit(eps=0)
    assert report["clean"] == 100 and "in BGR order, which gets 12 of 12" in " ".join(report["assumed"])


@pytest.mark.parametrize("fit", ["crop", "pad", "squash"])
def test_a_flag_gives_a_free_input_its_height_and_width(fit):
    folders("abc", (40, 10))
    linear({"y": nearest(COLOURS[:3], 8 * 32)}, (3, "height", "width"))
    assert audit(image_size="8x32", fit=fit, before_resize=True)["robust"] == 100


def test_an_input_that_is_not_square_is_attacked_with_the_whole_budget():
    for name, level in {"dark": 125, "light": 131}.items():
        Path("photos", name).mkdir(parents=True)
        Image.new("RGB", (32, 8), (level,) * 3).save(f"photos/{name}/1.png")
    lines = np.broadcast_to(np.where(np.arange(8) % 2, 1.5, -0.5)[:, None], (3, 8, 32)).ravel()
    linear({"y": (np.stack([-lines, lines]), np.array([1, -1]) * lines.sum() * 128 / 255)}, (3, 8, 32))
    # The lead is 3 levels on weights that average 0.5, and their sizes average 1.
    assert [audit(eps=levels / 255, mean=0, std=1)["robust"] for levels in (1.4, 1.6)] == [100, 0]


def test_a_lone_attack_passes_no_gate_and_replaces_no_suite():
    folders("abcdefghijkl")
    linear({"y": nearest(COLOURS)})
    whole, lone = audit(min_robust=50), audit(suite=None, attacks="square-5", min_robust=50)
    assert [(each["robust"], each["verdict"]["level"], each["passed"]) for each in (whole, lone)] == [
        (100, "good", True),
        (100, "doubtful", False),
    ]
    assert json.loads(Path("mine.onnx.report/report.json").read_text())["suite"] == "quick"


def test_a_card_keeps_the_users_words_and_none_of_their_folders(tmp_path, monkeypatch):
    folders("abc")
    linear({"y": nearest(COLOURS[:3])})
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    card = tmp_path / "mine.onnx.report/MODEL_CARD.md"

    def again():
        robustc.evaluate(tmp_path / "mine.onnx", data=tmp_path / "photos", suite="quick")
        return card.read_text()

    card.write_text(again() + "For socks.\n", newline="\r\n")
    assert again().endswith("For socks.\n") and len(list(card.parent.glob("*.md"))) == 1
    card.write_text(card.read_text().replace("## Model details", "## Made in Leeds"))
    assert tmp_path.name not in again()
    assert sum("Made in Leeds" in file.read_text() for file in card.parent.glob("*.md")) == 1


@pytest.mark.usefixtures("short_attacks")
def test_a_file_below_the_minimum_says_that_it_failed(robust_run):
    assert cli("export", robust_run, "--limit", 20, "--min-robust", 100).exit_code == 3
    assert json.loads((robust_run / "export/export.json").read_text())["files"][0]["passed"] is False
    assert "below --min-robust" in str(onnx.load(robust_run / "export/student.onnx").metadata_props)


def test_a_limit_draws_from_all_of_each_classes_files():
    files = np.array([Path(f"{number:03}.png") for number in range(400)], object)
    drawn = sampled(Split(files, np.arange(400) // 200), 80)
    assert np.bincount([int(file.stem) // 100 for file in drawn.images]).min() >= 12
    assert np.bincount(drawn.labels).tolist() == [40, 40]


def test_training_matches_classes_by_synonyms_and_accents():
    assert match_classes(["cat", "dog"], ["dog, puppy", "cat, kitten"]).rows == [1, 0]
    assert match_classes(["café", "thé"], [unicodedata.normalize("NFD", name) for name in ("thé", "café")]).rows == [
        1,
        0,
    ]
