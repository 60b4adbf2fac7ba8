"""The same pictures as each labelling tool and data site lays them out. All must give the same classes and splits."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageOps

import robustc
from helpers import TINY, cli_json, load_images, scene, write_scenes
from robustc import InputError
from robustc.data.copies.names import held_out
from robustc.data.load import load_dataset
from robustc.data.sources.kinds import read_source
from robustc.data.stored import cached
from robustc.files import cache_folder
from robustc.manifest import Rules
from robustc.recipe.schema import Data

CLASSES = ["狗", "猫"]
ROWS = [(f"{number:04}.png", CLASSES[number % 2], "test" if number >= 32 else "train") for number in range(40)]


def saved(place):
    for number, (name, label, part) in enumerate(ROWS):
        (file := Path("set", place.format(label=label, part=part), name)).parent.mkdir(parents=True, exist_ok=True)
        scene(number, (16, 16)).save(file)
    return "set"


def table(header, line, name="set/labels.csv", only=None):
    rows = (
        line.format(*row, valid=row[2] == "test", one=int(row[1] == "猫"), other=int(row[1] == "狗"))
        for row in ROWS
        if only in (None, row[2])
    )
    Path(name).write_text("\n".join([header, *rows]), "utf-8")
    return name


def beside_each_split(name, header, line):
    saved("{part}")
    for part in ("train", "test"):
        table(header, line, f"set/{part}/{name}", part)
    return "set"


def as_parquet():
    saved("images")
    images = [{"bytes": Path("set/images", name).read_bytes(), "path": name} for name, *_ in ROWS]
    pq.write_table(
        pa.table({"image": images, "label": [row[1] for row in ROWS], "split": [row[2] for row in ROWS]}), "set.parquet"
    )
    return "set.parquet"


def as_arrays():
    x, y = np.stack([scene(number, (16, 16)) for number in range(40)]), np.arange(40) % 2
    np.savez("set.npz", x_train=x[:32], y_train=y[:32], x_test=x[32:], y_test=y[32:], classes=CLASSES)
    return "set.npz"


SOURCES = {
    "arrays": as_arrays,
    "Parquet": as_parquet,
    "Kaggle": lambda: saved("images") and table("id,label,split", "{0:.4},{1},{2}"),
    "fastai": lambda: saved("images") and table("name,label,is_valid", "images/{0},{1},{valid}"),
    "Roboflow": lambda: beside_each_split("_classes.csv", "filename, 狗, 猫", "{0}, {other}, {one}"),
    "Hugging Face, in one folder": lambda: (
        saved(".") and table("file_name,label,split", "{0},{1},{2}", "set/metadata.csv")[:3]
    ),
    "Hugging Face": lambda: beside_each_split("metadata.csv", "file_name,label", "{0},{1}"),
    "FiftyOne": lambda: (
        saved("data") and table("filepath,ground_truth.label,split,tags", "/home/me/data/{0},{1},{2},a")
    ),
    "Label Studio, uploaded": lambda: (
        saved("images") and table("annotator,choice,id,image,split", "1,{1},7,/data/upload/3/0a1b2c3d-{0},{2}")
    ),
    "Label Studio, local": lambda: (
        saved("my images") and table("annotator,choice,image,split", "1,{1},/data/local-files/?d=my%20images/{0},{2}")
    ),
}


def contents(data):
    return data.classes, [sorted(zip(it.marks(), it.labels.tolist(), strict=True)) for it in data.splits.values()]


@pytest.mark.parametrize("kind", SOURCES)
def test_every_kind_of_source_gives_the_same_splits_classes_and_pixels(kind):
    expected = contents(load_images(saved("{part}/{label}")))
    shutil.rmtree("set")
    assert contents(load_images(SOURCES[kind]())) == expected and len(expected[1][2]) == 8


def test_a_list_with_spaces_is_read_and_one_with_no_labels_says_so():
    expected = contents(load_images(saved("{label}")))
    assert contents(load_images(table("", "{1}/{0} {1}", "set/list.txt"))) == expected
    with pytest.raises(InputError, match="one of labels"):
        load_images(table("", "{1}/{0}", "set/list.txt"))


@pytest.mark.parametrize("mark", ["no_label", "_unlabeled", "Unlabeled"])
def test_unlabelled_images_are_no_class_and_go_to_the_teacher(mark):
    options = Data(source=str(write_scenes(Path("set"), {"a": 20, "b": 20, mark: 7})))
    assert load_dataset(options).other is None and mark in load_dataset(options).warnings[0]
    taught = load_dataset(options, can_label=True)
    assert (taught.classes, len(taught.other)) == (["a", "b"], 7)
    assert len(load_dataset(options, Rules(2, ("a", "b", mark))).classes) == 3


@pytest.mark.slow
def test_a_run_learns_from_its_sources_unlabelled_images_and_resumes(no_report):
    write_scenes(Path("set"), {"a": 20, "b": 20, "no_label": 7})
    keys = TINY | {"data.source": "set", "data.image_size": 16, "data.unlabelled_share": None, "train.epochs": 1}
    keys |= {"teacher.set.train.epochs": 1, "teacher.set.train.max_steps": 1, "natural_twin": False}
    for resume in (False, True):
        robustc.distill("quickstart", keys, "run", resume=resume)
    assert json.loads(Path("run/manifest.json").read_text())["data"]["images"]["unlabelled"] == 7


@pytest.mark.parametrize(
    ("labels", "outcome"),
    [
        (["-1", "0", "1", "2"], ["0", "1", "2"]),
        (["-1", "1"], ["-1", "1"]),
        (["-1", "0", "1"], "could be a class"),
        (['{"choices": ["a"]}', "['b']"], ["a", "b"]),
        (["hot dog", "dog", "red | white", "dog, hot"], ["dog", "dog, hot", "hot dog", "red | white"]),
        (["rust", "scab", "rust scab"], "several labels"),
        (["rust;scab", "scab;rust"], "several labels"),
        (["healthy", "rust", "rust|scab"], "several labels"),
        (["cat", "dog", "-1"], ["cat", "dog"]),
        (["a", '{"choices": ["b", "c"]}'], "several labels"),
    ],
)
def test_labels_that_are_no_classes(labels, outcome):
    saved("images")
    Path("set/labels.tsv").write_text("".join(f"{row[0]}\t{labels[at % len(labels)]}\n" for at, row in enumerate(ROWS)))
    if isinstance(outcome, list):
        assert load_images("set/labels.tsv").classes == outcome
    else:
        with pytest.raises(InputError, match=outcome):
            load_images("set/labels.tsv")


def test_a_tools_own_format_is_refused_with_the_export_to_use():
    Path(saved("data"), "labels.json").write_text("{}")
    for source in ("set", "set/labels.json"):
        with pytest.raises(InputError, match="as CSV"):
            load_images(source)


@pytest.mark.parametrize("gone", ["cat/1.png", "cat"])
def test_a_missing_file_is_not_replaced_by_its_namesake(gone):
    for number, file in enumerate(files := [f"{name}/{row}.png" for name in ("cat", "dog") for row in range(9)]):
        if not file.startswith(gone):
            Path("set", file).parent.mkdir(parents=True, exist_ok=True)
            scene(number).save(Path("set", file))
    Path("set/labels.csv").write_text("".join(f"{file},{file[:3]}\n" for file in files))
    with pytest.raises(InputError, match="not in or below"):
        load_images("set/labels.csv")


def test_nested_classes_say_which_level_was_taken_and_another_can_be_chosen():
    write_scenes(Path("set"), {"Apple/Gala": 9, "Apple/Pink": 9, "Kiwi": 9})
    outer, inner = load_images("set"), load_images("set", class_level=2)
    assert outer.classes == ["Apple", "Kiwi"] and "data.class_level=2" in outer.warnings[0]
    assert inner.classes == ["Gala", "Kiwi", "Pink"] and not inner.warnings + load_images("set", class_level=1).warnings


@pytest.mark.parametrize(
    "name", ["{0}_jpg.rf.{1:032x}", "a_original_{0}.jpg_{1:036x}", "{0}_aug_{1}", "{0}-rot{1}_flipped"]
)
def test_copies_that_a_tool_has_named_stay_on_one_side(name):
    for seed in range(150):
        (file := Path("set", "ab"[seed // 75], name.format(f"img{seed // 3:02}", seed) + ".png")).parent.mkdir(
            parents=True, exist_ok=True
        )
        scene(seed, (16, 16)).save(file)
    sides = [
        {file.name.partition("img")[2][:2] for file in split.files} for split in load_images("set").splits.values()
    ]
    assert all(sides) and sum(map(len, sides)) == 50


@pytest.mark.parametrize("name", ["field2_crop_{0:03}", "2023_aug_{0:04}", "side_mirror_{0}"])
def test_names_that_only_sound_like_copies_merge_nothing(name):
    for file in [*write_scenes(Path("set"), {"a": 40, "b": 40}).rglob("*.png")]:
        file.rename(file.with_stem(name.format(int(file.stem))))
    assert cli_json("data", "set")["duplicates"] == 0


def test_a_named_copy_across_a_tables_splits_is_marked_for_any_model():
    files = sorted(write_scenes(Path("set"), {".": 6}).glob("*.png"))
    files[0].rename("set/0005_aug1.png")
    rows = [
        f"{file.name},a,{'Y' if file.stem in ('0004', '0005') else 'N'}\n" for file in sorted(Path("set").iterdir())
    ]
    Path("set/labels.csv").write_text("".join(["image,label,is_valid\n", *rows]))
    assert held_out(read_source(Data(source="set/labels.csv"))).repeats.tolist() == [False, True]


def test_a_class_may_be_called_what_a_split_is():
    write_scenes(Path("set"), {"train/train": 9, "train/valid": 9, "valid/train": 2, "valid/valid": 3})
    assert len(load_dataset(Data(source="set"), Rules(classes=("train", "valid"))).test) == 5


def test_a_table_in_a_folder_takes_the_columns_that_are_named_and_keeps_its_unlabelled_rows():
    beside_each_split("metadata.csv", "file_name,label,species", "{0},{2},{1}")
    scene(99).save("set/train/new.png")
    Path("set/train/broken.png").touch()
    with Path("set/train/metadata.csv").open("a") as file:
        file.write("\nnew.png,train,\nbroken.png,train,")
    data = load_dataset(Data(source="set", label_column="species"), can_label=True)
    assert (data.classes, len(data.other)) == (CLASSES, 1)


def test_inner_classes_are_named_alike_in_every_split():
    write_scenes(
        Path("set"), {"train/Apple/Red": 9, "train/Apple/Green": 9, "train/Pepper/Red": 9, "test/Apple/Red": 2}
    )
    assert load_images("set", class_level=2).classes == ["Apple/Green", "Apple/Red", "Pepper/Red"]


def test_mirrored_copies_stay_on_one_side_but_an_earlier_run_keeps_its_split():
    for file in [*write_scenes(Path("set"), {"a": 30, "b": 30}).rglob("*.png")]:
        ImageOps.mirror(Image.open(file)).save(file.with_stem(f"x{file.stem}"))
    now, then = (load_dataset(Data(source="set"), rules).test for rules in (Rules(), Rules(2)))
    assert not now.repeats.any() and then.repeats.mean() > 0.5


def test_one_product_in_two_colours_is_two_pictures():
    shape = np.asarray(scene(0).convert("L"))[..., None]
    for name, colour in {"red": (1, 0.2, 0.2), "blue": (0.2, 0.2, 1)}.items():
        write_scenes(Path("set"), {name: 12}, seed=len(name) * 100)
        Image.fromarray(np.uint8(shape * colour)).save(f"set/{name}/shirt.png")
    assert cli_json("data", "set")["duplicates"] == 0


def test_a_limit_draws_from_all_of_an_array_and_of_a_training_folder():
    x = np.stack([scene(seed, (8, 8)) for seed in range(200)])
    np.savez(
        "set.npz",
        **{
            f"{axis}_{part}": each
            for part in ("train", "val", "test")
            for axis, each in (("x", x), ("y", np.arange(200) % 2))
        },
    )
    write_scenes(Path("set"), {"train/a": 50, "train/b": 50, "val/a": 1, "test/a": 1})
    rows = [(x == image).all((1, 2, 3)).argmax() for image in load_images("set.npz", limit=40).train.images]
    assert 10 < np.sum(np.array(rows) >= 100) < 30
    assert 5 < sum(int(file.stem) % 50 >= 25 for file in load_images("set", limit=24).train.files) < 19


def test_the_data_command_is_not_content_with_thin_or_uneven_classes():
    write_scenes(Path("set"), {"train/a": 65, "train/b": 5, "val/a": 3, "test/a": 3, "test/b": 3})
    warnings = " ".join(cli_json("data", "set")["warnings"])
    assert all(words in warnings for words in ("no validation images of b", "13 times", "under 10"))


KILLED = """
import os, numpy
from robustc.data.stored import cached
cached("killed", (2,), (os.kill(os.getpid(), 9) if last else numpy.zeros(1, "u1") for last in (0, 1)))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGKILL")
def test_what_a_killed_process_left_in_the_cache_is_cleared_away():
    assert subprocess.run([sys.executable, "-c", KILLED]).returncode == -signal.SIGKILL
    assert list(cache_folder("decoded").glob("*.partial"))
    cached("another", (1,), [np.zeros(1, np.uint8)])
    assert not list(cache_folder("decoded").glob("*.partial"))
