"""'Not sure', the runners-up and the fallback."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image

import robustc
from helpers import cli, cli_json, export_quickly, modules_imported_by, refused, sample_pixels, sample_test
from robustc.runs import open_run

pytestmark = pytest.mark.slow
OLD = Path(__file__).parents[1] / "compatibility/format1/finished"
COUNT = 40


@pytest.fixture(scope="module")
def made(train_once, tmp_path_factory):
    """A run, its file for `answered=51`, and photos."""
    root = tmp_path_factory.mktemp("predict")
    run = shutil.copytree(train_once("starship"), root / "run")
    export_quickly(run, sure="answered=51")
    (root / "photos").mkdir()
    for number, image in enumerate(sample_test(COUNT).images):
        Image.fromarray(image[..., 0]).save(root / f"photos/{number:02}.png")
    return run, run / "export/student.onnx", root / "photos"


def logits_of(run):
    return robustc.load(run)(sample_pixels(COUNT)[0]).detach()


def test_sureness_is_the_largest_logit_and_top_ranks_the_classes(made):
    run, _, photos = made
    logits, manifest = logits_of(run), open_run(run).manifest()
    rows, (chances, places) = cli_json("predict", run, photos, "--top", 3), logits.softmax(1).topk(3)
    assert [row["sureness"] for row in rows] == pytest.approx(logits.amax(1).tolist(), abs=1e-4)
    assert [row["sure"] for row in rows] == [row["sureness"] >= manifest.abstention.threshold for row in rows]
    assert [[manifest.classes.index(each["label"]) for each in row["top"]] for row in rows] == places.tolist()
    np.testing.assert_allclose([[each["confidence"] for each in row["top"]] for row in rows], chances, atol=1e-4)
    lines = [line.split("\t") for line in cli("predict", run, photos, "--top", 2).stdout.splitlines()]
    assert {line[3] for line in lines} == {"", "not sure"}
    for line, row in zip(lines, rows, strict=True):
        assert (line[1], line[3] == "", line[4]) == (row["label"], row["sure"], row["top"][1]["label"])
    assert len(robustc.predict(run, photos / "00.png", top=99)[0]["top"]) == 10


def test_rows_keep_their_order_among_files_unloaded_images_and_unreadable_ones(made, monkeypatch):
    monkeypatch.setattr("robustc.predictor.decoding_threads", lambda: 4)
    run, file, photos = made
    Path("broken.png").write_text("not a picture")
    paths, shared = sorted(photos.iterdir()), Image.open(photos / "07.png")
    rows = robustc.predict(file, [each for path in paths for each in (path, shared, "broken.png")])
    expected = logits_of(run).amax(1).tolist()
    assert [row["sureness"] for row in rows[::3]] == pytest.approx(expected, abs=1e-3)
    assert [row["sureness"] for row in rows[1::3]] == pytest.approx([expected[7]] * COUNT, abs=1e-3)
    assert {row["error"] for row in rows[2::3]} == {"it is empty or not an image"}


def test_a_goal_moves_the_threshold_in_a_file_or_for_one_call(made):
    run, file, photos = made

    abstention = open_run(run).manifest().abstention
    for goal, words in ((51, []), (25, ["--sure", "answered=25"])):
        threshold = max(cut.threshold for cut in abstention.cuts if cut.answered >= goal)
        rows = cli_json("predict", file, photos, *words)
        assert [row["sure"] for row in rows] == (logits_of(run).amax(1) >= threshold).tolist()
        assert threshold > abstention.threshold and 0 < sum(row["sure"] for row in rows) < COUNT
    assert "like answered=80" in refused("predict", file, photos, "--sure", "0.8")
    assert "from 1 up" in refused("predict", file, photos, "--top", 0)


def test_an_older_model_says_once_that_it_has_no_threshold(made):
    for model in (OLD, OLD / "export/student.onnx"):
        result = cli("predict", model, made[2], "--json")
        assert {(row["sure"], row["sureness"]) for row in json.loads(result.stdout)} == {(None, None)}
        assert result.stderr.count("no threshold") == 1
        assert "no threshold" in refused("predict", model, made[2], "--fallback", made[0])
        assert "no threshold" in refused("predict", model, made[2], "--sure", "answered=50")
    assert "no threshold" in refused("export", shutil.copytree(OLD, "old"), "--sure", "answered=50")


@pytest.mark.parametrize("kind", ["teacher", "run", "file", "anyone's file"])
def test_only_unsure_photos_go_to_the_fallback(made, train_once, kind):
    _, file, photos = made
    second = train_once("pgd_at") if kind == "teacher" else OLD
    name = {"teacher": "teacher", "run": OLD, "file": OLD / "export/student.onnx"}.get(kind, "theirs.onnx")
    bare = onnx.load(OLD / "export/student.onnx")
    onnx.helper.set_model_props(bare, {"classes": json.dumps(robustc.load(OLD).classes)})
    onnx.save(bare, "theirs.onnx")
    words = "predict", file, photos, "--fallback", name
    if kind == "file":
        modules, printed = modules_imported_by(*words, "--json")
        assert "torch" not in modules and f"\tnot sure: answered by {name}\n" in cli(*words).stdout
    rows, alone = json.loads(printed) if kind == "file" else cli_json(*words), cli_json(*words[:3])
    chances, places = torch.max(logits_of(second).softmax(1), 1)
    for row, own, chance, place in zip(rows, alone, chances.tolist(), places, strict=True):
        theirs = {"label": robustc.load(OLD).classes[place], "confidence": pytest.approx(chance, abs=1e-4)}
        assert row == own | ({"answered_by": str(file)} if own["sure"] else theirs | {"answered_by": str(name)})


def test_a_fallback_that_cannot_stand_in_is_refused(made):
    _, file, photos = made
    other = OLD.parents[1] / "format1_taught/finished/export/student.onnx"
    assert "same classes" in refused("predict", file, photos, "--fallback", other)
    assert "was not found" in refused("predict", file, photos, "--fallback", "gone.onnx")
    assert "away from its run" in refused("predict", shutil.copy(file, "."), photos, "--fallback", "teacher")
