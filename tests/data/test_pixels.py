import struct
import sys
import zlib
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms

from helpers import TINY, cli_json, load_images, refused, scene, sets, write_scenes
from robustc.data.images import fitted, read_pixels
from robustc.preprocessing import Preprocessing

SQUARE = (32, 32)


def distance(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()


def write_png_of_16_bit_colour(samples, path):
    """Pillow cannot."""

    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples)
    header = b"IHDR" + struct.pack(">IIBBBBB", *SQUARE, 16, 2, 0, 0, 0)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, (header, b"IDAT" + zlib.compress(rows), b"IEND"))))


def test_a_phones_heic():
    pillow_heif.from_pillow(scene(0, (64, 64))).save("photo.heic", quality=95, chroma=444)
    assert distance(read_pixels(Path("photo.heic"), Preprocessing(64, 3)), scene(0, (64, 64))) < 4


def test_without_the_extra_a_heic_photo_asks_for_it_and_is_not_left_out(monkeypatch):
    folder = write_scenes(Path("photos"), {"a": 6, "b": 6})
    pillow_heif.from_pillow(scene(0)).save(folder / "a/IMG_1.HEIC")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    assert "IMG_1.HEIC is a HEIC photo, which needs robustc's heic extra" in refused("data", folder)


@pytest.mark.parametrize(
    ("white", "dtype", "suffix"),
    [
        (1023, np.uint16, "png"),
        (4095, np.uint16, "tif"),
        (16383, np.uint16, "png"),
        (65535, np.uint16, "png"),
        (2**24 - 1, np.int32, "tif"),
        (1, np.float32, "tif"),
        (4095, "colour", "png"),
    ],
)
def test_deep_images_look_as_their_8_bit_versions_do(tmp_path, white, dtype, suffix):
    for number in range(12):
        image = scene(number, SQUARE).convert("RGB" if dtype == "colour" else "L")
        plain, deep = (tmp_path / kind / ("train", "val", "test")[number % 3] / "ab"[number % 2] for kind in "pd")
        plain.mkdir(parents=True, exist_ok=True)
        deep.mkdir(parents=True, exist_ok=True)
        image.save(plain / f"{number}.png")
        samples = np.asarray(image) * (white / 255)
        if dtype == "colour":
            write_png_of_16_bit_colour(samples.round(), deep / f"{number}.png")
        else:
            Image.fromarray(samples.astype(dtype)).save(deep / f"{number}.{suffix}")
    assert np.array_equal(load_images("d").test.images[:], load_images("p").test.images[:])


def test_a_colour_profile_is_applied_except_for_runs_from_before_it_was():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"____").replace(b"bXYZ", b"rXYZ").replace(b"____", b"bXYZ")
    Image.new("RGB", SQUARE, (200, 0, 0)).save("red.png", icc_profile=swapped)
    assert distance(read_pixels(Path("red.png"), Preprocessing(8, 3)), (0, 0, 200)) < 1
    assert distance(read_pixels(Path("red.png"), Preprocessing(8, 3, profiles=False)), (200, 0, 0)) == 0


@pytest.mark.parametrize(("fit", "marked", "black"), [("crop", 0, 0), ("pad", 16, 768), ("squash", 64, 0)])
def test_only_cropping_loses_a_mark_at_the_edge_of_a_wide_photo(fit, marked, black):
    image = Image.new("L", (256, 64), 100)
    image.paste(255, (0, 0, 16, 64))
    pixels = fitted(image, Preprocessing(32, 1, fit))
    assert ((pixels > 200).sum(), (pixels == 0).sum()) == (marked, black)


@pytest.mark.usefixtures("short_attacks")
def test_the_fit_travels_to_predict_and_to_an_exported_file(tmp_path):
    photos = write_scenes(tmp_path / "photos", {"a": 12, "b": 12})
    keys = TINY | {"data.source": photos, "data.limit": None, "data.image_size": 16, "data.fit": "pad"}
    cli_json("distill", "quickstart_road", *sets(keys | {"train.batch_size": 4, "train.lr": 0.002}), "--out", "run")
    cli_json("export", "run", "--limit", 2)
    wide = scene(99, (64, 16))
    wide.save("wide.png")
    for fit in ("pad", "crop"):
        Image.fromarray(fitted(wide, Preprocessing(16, 3, fit))).save(f"{fit}.png")
    files = "wide.png", "pad.png", "crop.png"
    for model in ("run", next(Path("run").rglob("*.onnx"))):
        whole, padded, cropped = (row["confidence"] for row in cli_json("predict", model, *files))
        assert whole == padded != cropped
