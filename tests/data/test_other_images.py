"""Generated and unlabelled images, ImageNet-100, and images that stay on disk."""

import shutil
import tracemalloc
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest

from helpers import write_images, write_scenes
from robustc import InputError
from robustc.data.for_model import load_test_images, load_training_images
from robustc.data.load import load_dataset
from robustc.data.stored import StoredImages
from robustc.files import cache_folder
from robustc.recipe.locate import find_source
from robustc.recipe.schema import Data
from robustc.runs import Run

IMAGES = np.random.default_rng(0).integers(256, size=(50, 28, 28, 1), dtype=np.uint8)
LABELS = np.arange(50) % 10


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_published_npz_is_read_rightly(save):
    save("generated.npz", label=LABELS, image=IMAGES)
    other = load_dataset(Data(source="sample", extra="generated.npz")).other
    assert np.array_equal(other.images[[40, 3]], IMAGES[[40, 3]]) and np.array_equal(other.labels, LABELS)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_large_npz_is_never_whole_in_memory(save):
    save("generated.npz", image=np.zeros((5000, 224, 224, 1), np.uint8), label=np.zeros(5000, int))
    write_images(Path("photos"), {"0": 9, "1": 9})
    options = Data(source="photos", extra="generated.npz", channels=1, image_size=224)
    tracemalloc.start()
    assert load_dataset(options).record(options).images["extra"] == 5000
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5000 * 224 * 224 / 2


def test_other_images_are_brought_to_the_datas_size_and_change_its_fingerprint():
    prints = set()
    for value in (7, 9):
        np.savez(f"{value}.npz", image=np.full((6, 32, 32, 3), value, np.uint8))
        options = Data(source="sample", unlabelled=f"{value}.npz")
        data = load_dataset(options)
        assert np.array_equal(data.other.images[:], np.full((6, 28, 28, 1), value))
        prints.add(data.record(options).fingerprint)
    assert len(prints) == 2


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"image": IMAGES}, "'image' and 'label'"),
        ({"image": IMAGES, "label": LABELS + 1}, "labels up to 10"),
        ({"image": IMAGES / 255, "label": LABELS}, "uint8"),
        ({"image": IMAGES, "label": LABELS[:5]}, "each of 50 images"),
    ],
)
def test_a_wrong_npz_is_refused(arrays, message):
    np.savez("generated.npz", **arrays)
    with pytest.raises(InputError, match=message):
        load_dataset(Data(source="sample", extra="generated.npz"))


def test_unlabelled_folders_are_taken_whole_but_for_their_test_images(tmp_path):
    write_images(tmp_path, {"flat": 3, "flat/below": 2, "split/train/a": 4, "split/test/a": 5})
    for folder, count in (("flat", 5), ("split", 4)):
        assert len(load_dataset(Data(source="sample", unlabelled=str(tmp_path / folder))).other) == count


def test_imagenet100_is_picked_out_of_a_whole_copy(tmp_path):
    names = (files("robustc.data") / "imagenet100.txt").read_text().split()
    folders = {f"{part}/{name}": 2 if part == "train" else 1 for part in ("train", "val") for name in (*names, "n0")}
    root = write_images(tmp_path / "imagenet", folders | {"test": 1}, size=8)
    data = load_dataset(Data(source=find_source("imagenet100:imagenet")))
    assert len(set(data.classes)) == 100 and "n0" not in data.classes
    assert (len(data.train) + len(data.val), len(data.test)) == (200, 100)
    shutil.rmtree(root / "val" / names[5])
    with pytest.raises(InputError, match=names[5]):
        load_dataset(Data(source=find_source("imagenet100:imagenet")))


def test_training_photos_stay_on_disk_and_outlive_the_cache(tmp_path):
    options = Data(source=str(write_images(tmp_path / "photos", {"a": 9, "b": 9}, seed=11)))
    images = load_dataset(options).train.images
    before = images[:]
    assert isinstance(images, StoredImages)
    shutil.rmtree(cache_folder("decoded"))
    assert np.array_equal(images[:], before)


def test_a_cache_file_that_was_cut_short_is_made_again(tmp_path):
    options = Data(source=str(write_images(tmp_path / "photos", {"a": 9, "b": 9}, seed=12)))
    before = load_dataset(options).train.images[:]
    for file in cache_folder("decoded").glob("*.pixels"):
        file.write_bytes(b"cut")
    assert np.array_equal(load_dataset(options).train.images[:], before)


@pytest.mark.parametrize("key", ["extra", "unlabelled"])
def test_held_out_photos_are_not_trained_on_when_the_folders_overlap(key, tmp_path):
    folder = str(write_images(tmp_path / "photos", {"a": 10, "b": 10}))
    data = load_dataset(Data(source=folder, **{key: folder}))
    assert set(data.other.first(None).marks()) == set(data.train.first(None).marks())


def test_with_no_training_images_those_that_calibrate_are_not_scored(train_once):
    card = Run(train_once("pgd_at")).manifest()
    card.data.source = "gone"
    folder = write_scenes(Path("new"), {"Bag": 10, "Coat": 10})
    shutil.copy(folder / "Bag/0000.png", folder / "Bag/copy.png")
    scored = load_test_images(str(folder), card, None).given
    aside, rest, (warning,) = load_training_images(str(folder), card, 100, scored)
    assert len(aside) == 6 and len(rest) >= 14 and "are not scored" in warning
    assert not {image.tobytes() for image in aside.images} & {image.tobytes() for image in rest.images}
    few = write_scenes(Path("few"), {"Bag": 2, "Coat": 2})
    with pytest.raises(InputError, match="calibrate"):
        load_training_images(str(few), card, 100, load_test_images(str(few), card, None).given)
