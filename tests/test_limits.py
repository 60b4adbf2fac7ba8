"""Input past a limit is refused by a process that is allowed little memory."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from helpers import refused, write_images
from robustc.data.sources import kinds

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="sets Linux's limits")]


def refused_within(megabytes, *words):
    import resource

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (megabytes << 20, megabytes << 20))

    command = [sys.executable, "-m", "robustc", *words]
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=cap, timeout=600)  # only against a hang
    assert done.returncode == 2 and len(done.stderr) < 1000, done.stderr[-2000:]
    return done.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 15)), "at most"),
        ("a: &a [*a]", "at most"),
        ("a: " + "[" * 40_000 + "]" * 40_000, "levels deep"),
        ("extends: quickstart\nteacher: {recipe: r.yaml}", "circle"),
        ("extends: r.yaml", "circle"),
        (None, "too large"),
    ],
    ids=["aliases", "alias cycle", "nesting", "teacher cycle", "extends cycle", "size"],
)
def test_recipes(text, message):
    with Path("r.yaml").open("w") as file:
        file.write(text) if text else file.truncate(2**32)
    assert message in refused_within(200, "recipes", "check", "r.yaml")


def test_a_huge_image():
    write_images(Path("photos"), {"a": 10, "b": 10})
    Image.new("1", (30_000, 30_000)).save("photos/a/huge.png")
    assert "huge.png" in refused_within(2000, "distill", "quickstart_road", "--set", "data.source=photos")


def test_a_huge_class_number():
    pixels, labels = np.zeros((4, 8, 8), np.uint8), np.array([0, 1, 0, 10**9])
    np.savez("d.npz", x_train=pixels, y_train=labels, x_test=pixels, y_test=labels)
    assert "25,000" in refused_within(2000, "distill", "quickstart_road", "--set", "data.source=d.npz")


def test_a_folder_for_each_image(monkeypatch):
    monkeypatch.setattr(kinds, "MAX_CLASSES", 3)
    write_images(Path("photos"), dict.fromkeys("abcd", 1))
    assert "over 3 classes" in refused("distill", "quickstart_road", "--set", "data.source=photos")
