"""Packing for a machine with no network, and unpacking there."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement

import pack_offline
import robustc
import unpack_offline

PYTHON = "{}.{}".format(*sys.version_info)
COUNTS = {"train": 23, "test": 4}
NEEDS = {
    "outer": ["inner>=2", "present", "old; python_version < '3'", "optional; extra == 'more'", "unasked; extra == 'x'"],
    "inner": ["outer"],
}


def wheel(requirement):
    name = Requirement(requirement).name
    about = f"Name: {name}\nVersion: 2.0\n" + "".join(f"Requires-Dist: {need}\n" for need in NEEDS.get(name, []))
    with zipfile.ZipFile(path := Path(f"{name}-2.0-py3-none-any.whl"), "w") as file:
        file.writestr(f"{name}.py", "")
        file.writestr(f"{name}-2.0.dist-info/METADATA", about)
    return path


@pytest.fixture
def arrays():
    random = np.random.default_rng(0)
    images = {
        f"x_{part}": random.integers(256, size=(count, 32, 32, 3), dtype=np.uint8) for part, count in COUNTS.items()
    }
    return (
        images
        | {f"y_{part}": np.arange(count) % 2 for part, count in COUNTS.items()}
        | {"classes": np.array(["a", "b"])}
    )


@pytest.fixture
def parts(arrays, monkeypatch):
    monkeypatch.setattr(pack_offline, "GRID", 3)
    monkeypatch.setattr(pack_offline, "PART_BYTES", 60_000)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return pack_offline.pack(Path("parts"), [wheel("inner")], arrays, PYTHON)


def test_wheels_are_packed_for_what_is_missing_or_too_old():
    wanted = [Requirement("outer[more]"), Requirement("present>=1")]
    wheels = pack_offline.missing_wheels(wanted, {"present": None, "inner": "1.0"}, {"python_version": "3.12"}, wheel)
    assert [path.name.split("-")[0] for path in wheels] == ["outer", "inner", "optional"]


def test_the_list_comes_from_our_dependencies_and_the_machines_own():
    Path("has.txt").write_text(
        "torch==2.11.0+cu130\nPyYAML==5.1\nonnxruntime-gpu==1.30\n-e ./mine\ntorchvision @ file:///v\n"
    )
    wheels = pack_offline.missing_wheels(pack_offline.wanted(), pack_offline.read_installed(Path("has.txt")), {}, wheel)
    names = {path.name.split("-")[0] for path in wheels}
    assert {"pydantic", "platformdirs", "pyyaml", "pytest"} <= names and not {"torch", "onnxruntime", "gradio"} & names
    with pytest.raises(pack_offline.Refused, match="too large to pack"):
        pack_offline.missing_wheels(pack_offline.wanted(), {"torch": "2.4.0"}, {}, wheel)


def test_parts_that_come_one_at_a_time_give_the_same_pixels_and_a_robustc_to_import(parts, arrays, tmp_path):
    (inbox := tmp_path / "inbox").mkdir()
    for number, part in enumerate(parts, 1):
        assert len(parts) > 1 and not Path("home/cifar10.npz").exists()
        arrived = part.rename(inbox / part.name)
        assert unpack_offline.unpack(inbox, tmp_path / "home") == [later.name for later in parts[number:]]
        arrived.unlink()
    with np.load("home/cifar10.npz") as unpacked:
        np.testing.assert_equal(dict(unpacked), arrays)
    code = "import inner, robustc_recipes, importlib.metadata as m; print(m.version('robustc'))"
    printed = subprocess.check_output(
        [sys.executable, "-S", "-c", code], env=os.environ | {"PYTHONPATH": "home/site"}, text=True
    )
    assert printed.strip() == robustc.__version__


def test_a_damaged_foreign_or_missing_part_is_named(parts, arrays, tmp_path):
    def refusal():
        with pytest.raises(unpack_offline.Refused) as caught:
            unpack_offline.unpack(Path("parts"), tmp_path / "home")
        return str(caught.value)

    parts[0].write_bytes(parts[0].read_bytes()[:-100])
    assert "part-1.zip is damaged" in refusal()
    parts[0].unlink()
    assert "without the wheels in part-1.zip" in refusal()
    pack_offline.pack(Path("parts"), [], arrays, PYTHON)
    assert "another packing" in refusal()
    pack_offline.pack(Path("parts"), [], arrays, "3.99")
    assert f"--python {PYTHON}" in refusal()


@pytest.mark.parametrize("content", [None, {"x_train": np.zeros(3)}, {"x_train": np.zeros(3), "y_train": np.zeros(3)}])
def test_a_file_that_is_not_cifar10_is_refused(content, tmp_path):
    if content:
        np.savez("data.npz", **content)
    with pytest.raises(pack_offline.Refused, match="32 x 32 x 3"):
        pack_offline.read_cifar10(Path("data.npz"), tmp_path)
