import gzip
import hashlib
import http.server
import pickle
import struct
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from torchvision import datasets

import robustc.data.sample
from helpers import load_images, write_images
from robustc import InputError
from robustc.data import decode
from robustc.data.images import read_pixels
from robustc.preprocessing import Preprocessing


def distinct(split):
    return {image.tobytes() for image in split.images}


def test_the_sample_is_small_balanced_and_credited():
    folder, data = Path(robustc.data.sample.__file__).parent, load_images("sample", val_size=500)
    assert (folder / "fashion_mnist.npz").stat().st_size < 5e6
    assert "Zalando" in (folder / "LICENSE").read_text()
    assert [np.bincount(split.labels).tolist() for split in (data.train, data.val, data.test)] == [
        [count] * 10 for count in (650, 50, 200)
    ]
    assert not distinct(data.val) & (distinct(data.train) | distinct(data.test))


def test_a_folder_of_classes_is_split_three_ways_by_its_seed(tmp_path):
    write_images(tmp_path / "d", {"cat": 40, "dog": 20})
    data = load_images(tmp_path / "d")
    assert data.classes == ["cat", "dog"]
    assert len(distinct(data.train) | distinct(data.val) | distinct(data.test)) == 60
    assert len(data.train) + len(data.val) + len(data.test) == 60
    assert np.bincount(data.test.labels).tolist() == [6, 2]
    assert (
        distinct(load_images(tmp_path / "d").test)
        == distinct(data.test)
        != distinct(load_images(tmp_path / "d", split_seed=1).test)
    )


def test_labels_are_matched_by_name_when_a_split_lacks_a_class(tmp_path):
    write_images(tmp_path, {"train/a": 5, "train/b": 5, "train/c": 5, "test/c": 2, "val/b": 2})
    (tmp_path / "test/a").mkdir()
    data = load_images(tmp_path)
    assert (data.test.labels.tolist(), data.val.labels.tolist()) == ([2, 2], [1, 1])
    write_images(tmp_path, {"test/zebra": 1})
    with pytest.raises(InputError, match="zebra"):
        load_images(tmp_path)


def test_with_only_val_it_is_the_test_set_and_selection_uses_training_images(tmp_path):
    write_images(tmp_path, {"Train/a": 10, "Train/b": 10, "valid/a": 3, "valid/b": 3})
    data = load_images(tmp_path)
    assert (len(data.train), len(data.val), len(data.test)) == (19, 1, 6)


def test_a_class_may_be_called_train(tmp_path):
    assert load_images(write_images(tmp_path, {"bus": 9, "train": 9})).classes == ["bus", "train"]


def test_clutter_is_neither_class_nor_image(tmp_path):
    clean = load_images(write_images(tmp_path / "d", {"a": 9, "b": 9}))
    write_images(tmp_path / "d", {".ipynb_checkpoints": 1, "a/.thumbs": 1, "__MACOSX": 1})
    for name in ("a/._0.png", "a/Thumbs.db", "b/notes.txt", ".DS_Store", "README.md"):
        (tmp_path / "d" / name).write_text("x")
    (tmp_path / "d/a/loop").symlink_to(tmp_path / "d")
    (tmp_path / "d/b/8.png").rename(tmp_path / "d/b/8.PNG")
    cluttered = load_images(tmp_path / "d")
    assert (cluttered.classes, cluttered.train.fingerprint) == (clean.classes, clean.train.fingerprint)


def test_unreadable_images_are_all_named(tmp_path):
    write_images(tmp_path, {"train/a": 9, "train/b": 9, "val/a": 1, "test/a": 2})
    (tmp_path / "train/a/1.png").write_bytes(b"")
    (tmp_path / "train/b/2.png").write_bytes((tmp_path / "train/b/2.png").read_bytes()[:200])
    Image.new("1", (10_000, 8_500)).save(tmp_path / "train/b/3.png")
    with pytest.raises(InputError) as caught:
        load_images(tmp_path)
    assert all(text in str(caught.value) for text in ("a/1.png", "b/2.png", "b/3.png: it has over 80 megapixels"))


def test_files_are_decoded_once_until_one_changes(tmp_path, monkeypatch):
    before = load_images(write_images(tmp_path, {"a": 9, "b": 9}))
    with monkeypatch.context() as patch:
        patch.setattr(decode, "read_image", None)
        assert load_images(tmp_path).train.fingerprint == before.train.fingerprint
    write_images(tmp_path, {"a": 9}, seed=5)
    assert load_images(tmp_path).train.fingerprint != before.train.fingerprint


def test_a_sideways_photo_is_seen_upright():
    upright = Image.fromarray(np.random.default_rng(0).integers(256, size=(20, 30, 3), dtype=np.uint8))
    exif = Image.Exif()
    exif[0x0112] = 6
    upright.save("upright.png")
    upright.transpose(Image.Transpose.ROTATE_90).save("sideways.png", exif=exif)
    np.testing.assert_array_equal(
        *(read_pixels(Path(name), Preprocessing(16, 3)) for name in ("sideways.png", "upright.png"))
    )


@pytest.mark.parametrize(
    ("image", "name", "value"),
    [
        (Image.new("L", (9, 9), 100), "grey.png", 100),
        (Image.new("I;16", (9, 9), 25700), "deep.png", 100),
        (Image.new("RGBA", (9, 9), (0, 0, 0, 0)), "clear.png", 255),
        (Image.new("L", (9, 9), 100).convert("P"), "palette.gif", 100),
        (Image.new("CMYK", (9, 9), (0, 0, 0, 155)), "print.tif", 100),
    ],
)
def test_colour_modes(image, name, value):
    image.save(name)
    assert np.unique(read_pixels(Path(name), Preprocessing(8, 3))).tolist() == [value]


def arrays(**changes):
    images = np.random.default_rng(0).integers(256, size=(40, 10, 10, 3), dtype=np.uint8)
    good = {"x_train": images, "y_train": np.arange(40) // 20, "x_test": images[:20], "y_test": np.arange(20) // 10}
    np.savez("d.npz", **{key: value for key, value in (good | changes).items() if value is not None})
    return Path("d.npz")


def test_an_npz_sorted_by_class_still_gives_balanced_limits():
    data = load_images(
        arrays(y_train=(np.arange(40) // 20)[:, None], classes=np.array([b"x", b"y"])), limit=10, image_size=8
    )
    assert data.classes == ["x", "y"]
    assert data.train.images.shape == (10, 8, 8, 3)
    assert np.bincount(data.train.labels).tolist() == [5, 5]
    assert np.bincount(data.test.first(4).labels).tolist() == [2, 2]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y_test": None}, "lacks y_test"),
        ({"x_train": np.zeros((40, 10, 10, 3))}, "uint8"),
        ({"x_train": np.zeros((40, 3, 10, 10), np.uint8)}, "height, width"),
        ({"y_train": np.eye(40)}, "one number for each"),
        ({"y_train": np.arange(40) - 1}, "whole numbers from 0"),
        ({"y_train": np.arange(40) * 10**7}, "up to 25,000 classes"),
        ({"y_train": np.zeros(40)}, "one class only"),
        ({"classes": np.array(["x"])}, "2 different names"),
        ({"classes": np.array(["x", "y"], dtype=object)}, "plain arrays"),
    ],
)
def test_a_wrong_npz_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        load_images(arrays(**changes))


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A folder served on the loopback address, and an empty cache."""
    (tmp_path / "served").mkdir()
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        monkeypatch.setenv("ROBUSTC_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield tmp_path / "served", f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def md5(path):
    return hashlib.md5(path.read_bytes()).hexdigest()


def test_fashion_mnist_is_downloaded_by_torchvision_with_nothing_on_stdout(mirror, monkeypatch, capsys):
    folder, url = mirror
    images, labels = np.random.default_rng(0).integers(256, size=(30, 28, 28), dtype=np.uint8), bytes(range(10)) * 3
    for part in ("train", "t10k"):
        header = struct.pack(">4i", 2051, 30, 28, 28)
        (folder / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(header + images.tobytes()))
        (folder / f"{part}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(struct.pack(">2i", 2049, 30) + labels))
    monkeypatch.setattr(datasets.FashionMNIST, "mirrors", [url])
    monkeypatch.setattr(datasets.FashionMNIST, "resources", [(file.name, md5(file)) for file in folder.iterdir()])
    data = load_images("fashion-mnist")
    assert data.classes[9] == "Ankle boot"
    np.testing.assert_array_equal(data.test.images[..., 0], images)
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(("name", "dataset"), [("cifar10", datasets.CIFAR10), ("cifar100", datasets.CIFAR100)])
def test_cifar_is_read_from_torchvisions_files_and_a_failed_download_names_the_cure(name, dataset, mirror, monkeypatch):
    served, url = mirror
    monkeypatch.setattr(dataset, "url", f"{url}absent.tar.gz")
    with pytest.raises(InputError, match=r"--set data\.source="):
        load_images(name)

    folder = served.parent / "cache/downloads" / dataset.base_folder
    folder.mkdir()
    images = np.random.default_rng(0).integers(256, size=(20, 3, 32, 32), dtype=np.uint8)
    (folder / "batch").write_bytes(pickle.dumps({"data": images.reshape(20, -1), "labels": [0, 1] * 10}))
    (folder / "meta").write_bytes(pickle.dumps({"names": ["x", "y"]}))
    for part in ("train_list", "test_list"):
        monkeypatch.setattr(dataset, part, [["batch", md5(folder / "batch")]])
    monkeypatch.setattr(dataset, "meta", {"filename": "meta", "key": "names", "md5": md5(folder / "meta")})
    np.testing.assert_array_equal(load_images(name).test.images, images.transpose(0, 2, 3, 1))
