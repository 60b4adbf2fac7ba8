import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

import robustc
from helpers import TINY, cli, cli_json, load_images, refused, scene, sets, write_scenes
from robustc import InputError
from robustc.data.copies import search as duplicates
from robustc.data.copies.signatures import signature_of
from robustc.data.images import from_array
from robustc.data.sources.public import read_public

SMALL = TINY | {"data.limit": None, "data.image_size": 16, "train.epochs": 1, "evaluate.limit": None}


def saved_again(image, quality=60):
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


CHANGES = {
    "exact": lambda image: image,
    "saved again": saved_again,
    "shrunk": lambda image: saved_again(image.resize((58, 43))),
    "enlarged": lambda image: image.resize((400, 300)),
    "squashed": lambda image: image.resize((64, 64)),
    "mirrored": lambda image: saved_again(ImageOps.mirror(image), 85),
    "turned": lambda image: image.transpose(Image.Transpose.ROTATE_90),
    "darkened": lambda image: ImageEnhance.Brightness(image).enhance(0.6),
    "grey": lambda image: image.convert("L"),
    "shifted": lambda image: saved_again(image.crop((2, 1, 96, 72)), 85),
}


def groups_of(images):
    return duplicates.copy_groups(np.array([signature_of(image) for image in images]))


def names(split):
    return {Path(file).name for file in split.files}


@pytest.mark.parametrize("change", CHANGES)
def test_a_copy_joins_its_original_and_nothing_else(change):
    originals = [scene(seed) for seed in range(60)]
    groups = groups_of([*originals, *map(CHANGES[change], originals[:30])])
    assert len(set(groups[:60])) == 60
    assert groups[60:].tolist() == groups[:30].tolist()


def test_copies_are_found_where_there_are_too_many_images_to_compare_all(monkeypatch):
    monkeypatch.setattr(duplicates, "_LEAF", 32)
    originals = [scene(seed) for seed in range(400)]
    groups = groups_of([*originals, *map(CHANGES["shrunk"], originals[:40])])
    assert len(set(groups[:400])) == 400
    assert (groups[400:] == groups[:40]).mean() >= 0.95


def test_different_small_grey_clothes_are_not_copies():
    images = read_public("sample").test.images
    assert len(images) - len(set(groups_of(map(from_array, images)))) < 0.005 * len(images)


def test_a_drawn_split_keeps_copies_on_one_side(tmp_path):
    for file in [*write_scenes(tmp_path, {"a": 25, "b": 25}).rglob("*.png")]:
        for name in ("shrunk", "shifted"):
            CHANGES[name](Image.open(file)).save(file.with_name(f"{file.stem}-{name}.jpg"))
    data = load_images(tmp_path)
    originals = [{name[:4] for name in names(split)} for split in data.splits.values()]
    assert all(originals)
    assert sum(map(len, originals)) == 50
    assert sum(map(len, data.splits.values())) == 150


@pytest.mark.parametrize("seed", range(3))
def test_adding_files_moves_no_old_file_across(tmp_path, seed):
    before = load_images(write_scenes(tmp_path, {"a": 40, "b": 40}), split_seed=seed)
    after = load_images(write_scenes(tmp_path, {"a": 30, "b": 5, "c": 20}, seed=500), split_seed=seed)
    assert all(names(old) < names(new) for old, new in zip(before.splits.values(), after.splits.values(), strict=True))


def test_renaming_files_moves_none_across(tmp_path):
    before = load_images(write_scenes(tmp_path, {"a": 30, "b": 30}))
    for file in [*tmp_path.rglob("*.png")]:
        file.rename(file.with_stem(file.stem[::-1] + "x"))
    assert load_images(tmp_path).test.fingerprint == before.test.fingerprint


def test_a_group_is_never_in_two_splits(tmp_path):
    for file in [*write_scenes(tmp_path, {"a": 40, "b": 40}).rglob("*.png")]:
        file.rename(file.with_stem(f"patient{int(file.stem) % 16}_{file.stem}"))
    data = load_images(tmp_path, group="^(.+)_")
    patients = [{name.split("_")[0] for name in names(split)} for split in data.splits.values()]
    assert all(patients)
    assert sum(map(len, patients)) == 16


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("(", "no regular expression"), ("0", "needs brackets"), ("(x)", "does not match"), ("^(0)", "in both train")],
)
def test_a_group_that_cannot_be_kept_apart_is_refused(tmp_path, pattern, message):
    with pytest.raises(InputError, match=message):
        load_images(write_scenes(tmp_path, {"train/a": 5, "train/b": 5, "test/a": 2}), group=pattern)


@pytest.mark.parametrize("key", ["extra", "unlabelled"])
def test_other_images_lose_their_copies_of_held_out_ones(tmp_path, key):
    photos = write_scenes(tmp_path / "photos", {"train/a": 12, "train/b": 12, "test/a": 4, "test/b": 4})
    more = write_scenes(tmp_path / "more", {"a": 5, "b": 5}, seed=100)
    for file in (photos / "test/a").iterdir():
        CHANGES["shrunk"](Image.open(file)).save(more / "a" / f"copy-{file.stem}.jpg")
    data = load_images(photos, **{key: str(more)})
    assert names(data.other) == {f"{number:04}.png" for number in range(100, 110)}
    assert any("left out 4 of 14" in warning for warning in data.warnings)


@pytest.fixture
def leaky(tmp_path):
    """Three of its 13 test images are copies of training images, and one of those has another label."""
    root = write_scenes(tmp_path / "leaky", {"train/a": 20, "train/b": 20, "val/a": 2, "test/a": 5, "test/b": 5})
    for original, folder in (("a/0000", "a"), ("a/0001", "b"), ("b/0020", "b")):
        copy = CHANGES["shrunk"](Image.open(root / f"train/{original}.png"))
        copy.save(root / "test" / folder / f"copy-{original[2:]}.jpg")
    return root


def test_the_data_command_counts_and_shows_what_is_wrong(leaky):
    (leaky / "train/a/cut.jpg").write_bytes(b"")
    found = cli_json("data", leaky)
    assert found["class_counts"] == {"train": [20, 20], "val": [2, 0], "test": [6, 7]}
    assert (found["duplicates"], found["test_duplicates"], found["label_conflicts"]) == (3, 3, 1)
    assert list(found["unreadable"]) == [str(leaky / "train/a/cut.jpg")]
    assert found["sizes"] == {"smallest": [58, 43], "median": [96, 72], "largest": [96, 72]}
    assert "copy-0001.jpg" in Path(found["page"]).read_text()


@pytest.mark.usefixtures("short_attacks")
def test_copies_are_left_out_of_the_figures_wherever_they_are_scored(leaky, tmp_path):
    report = cli_json("distill", "quickstart_road", *sets(SMALL | {"data.source": leaky}), "--out", "run")
    assert (report["images"], report["duplicates"]) == (10, 3)
    assert any("3 of 13 test images are copies" in warning for warning in report["warnings"])
    shutil.copytree(leaky / "test", tmp_path / "elsewhere")
    assert cli_json("evaluate", "run", "--data", "elsewhere", "--suite", "quick")["duplicates"] == 3
    assert robustc.export("run", max_drop=100)["images"] == 10
    shutil.copy("run/student.safetensors", "theirs.safetensors")
    for model in ("run/export/student.onnx", "theirs.safetensors"):
        assert robustc.evaluate(model, data=leaky, attacks="fgsm")["images"] == 10
    assert "copy-" not in Path("run/MODEL_CARD.md").read_text()
    shutil.copytree(leaky / "train", tmp_path / "learned/test")
    assert robustc.evaluate("run", data="learned", suite="quick")["verdict"]["level"] == "doubtful"


@pytest.mark.usefixtures("short_attacks")
def test_test_images_that_the_teacher_learned_from_count_as_copies(tmp_path):
    theirs = write_scenes(tmp_path / "theirs", {"train/a": 20, "train/b": 20, "val/a": 2, "test/a": 2, "test/b": 2})
    ours = write_scenes(tmp_path / "ours", {"train/a": 20, "train/b": 20, "test/a": 3, "test/b": 3}, seed=100)
    shutil.copy(theirs / "train/a/0000.png", ours / "test/a")
    cli_json("distill", "quickstart_road", *sets(SMALL | {"data.source": theirs}), "--out", "teacher")
    keys = SMALL | {"data.source": ours, "method.name": "ard", "teacher.run": "teacher"}
    assert cli_json("distill", "quickstart_road", *sets(keys), "--out", "student")["duplicates"] == 1


def test_names_reach_neither_the_terminal_nor_the_page_as_code(tmp_path):
    root = write_scenes(tmp_path / "odd", {"a\x1b[2J": 9, "<img src=x onerror=f()>[bold]": 9})
    result = cli("data", root, "--out", "page.html")
    assert result.exit_code == 0
    assert "\x1b[2J" not in result.output
    assert "[bold]" in result.output
    assert "<img src=x" not in Path("page.html").read_text()
    assert "\x1b[2J" not in refused("data", tmp_path / "no\x1b[2J")
