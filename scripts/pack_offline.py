"""Packs what a machine with no network needs beside this checkout: the wheels that it lacks, and CIFAR-10.

python scripts/pack_offline.py OUT                       # for a machine that has the usual PyTorch stack
python scripts/pack_offline.py OUT --has installed.txt   # its own list, from `pip list --format freeze`

OUT gets part-1.zip, part-2.zip and so on, each of about 50 MiB at most. scripts/unpack_offline.py opens them.
"""

import argparse
import hashlib
import io
import json
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from collections.abc import Callable
from functools import partial
from importlib.metadata import PathDistribution
from pathlib import Path

import numpy as np
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from PIL import Image

PYPROJECT = Path(__file__).parents[1] / "pyproject.toml"
PART_BYTES = 50 * 2**20  # a part and the checkout then fit in a transfer of 64 MiB
GRID = 50  # images along each side of a sheet
USUAL_STACK = (
    *("torch", "torchvision", "timm", "huggingface-hub", "safetensors", "onnx", "onnxscript", "onnxruntime"),
    *("numpy", "pillow", "matplotlib", "jinja2", "pyyaml", "filelock", "rich", "typer", "pytest", "hypothesis"),
)
TEST_TOOLS = ("pytest", "hypothesis", "pyautoattack")  # all that the GPU campaign needs of the dev extra

Installed = dict[str, str | None]  # each package's version, where it is known


class Refused(Exception):
    pass


def wanted() -> list[Requirement]:
    project = tomllib.loads(PYPROJECT.read_text())["project"]
    extras = project["optional-dependencies"]
    tools = [each for each in map(Requirement, extras["dev"]) if each.name in TEST_TOOLS]
    needed = map(Requirement, project["dependencies"] + extras["cpu"])
    return [*(each for each in needed if each.name != "pyarrow"), *tools]  # large, and for photos


def read_installed(file: Path) -> Installed:
    lines = (line.partition("==") for line in file.read_text().splitlines() if line.strip()[:1].isalnum())
    installed: Installed = {canonicalize_name(name.split()[0]): version.strip() or None for name, _, version in lines}
    if "torch" not in installed:
        raise Refused(f"{file} does not list torch, which is too large to pack. Give that machine's `pip list`.")
    if "onnxruntime-gpu" in installed:
        installed["onnxruntime"] = installed["onnxruntime-gpu"]
    return installed


def missing_wheels(
    requirements: list[Requirement], installed: Installed, markers: dict[str, str], download: Callable[[str], Path]
) -> list[Path]:
    """A wheel for each requirement that `installed` does not meet, and so on for those wheels' own."""
    wheels: dict[str, Path] = {}
    installed, asked = dict(installed), {}
    waiting = [each for each in requirements if not each.marker or each.marker.evaluate(markers | {"extra": ""})]
    for requirement in waiting:
        name = canonicalize_name(requirement.name)
        allowed = asked[name] = requirement.specifier & asked.get(name, "")
        if name in installed and (not (version := installed[name]) or allowed.contains(version, prereleases=True)):
            continue
        if name in ("torch", "torchvision"):
            raise Refused(f"That machine needs {requirement}, which is too large to pack. Install it there first.")
        wheels[name] = download(f"{name}{allowed}")
        with zipfile.ZipFile(wheels[name]) as wheel:
            about = PathDistribution(next(at for at in zipfile.Path(wheel).iterdir() if at.name.endswith(".dist-info")))
            installed[name], needs = about.version, [Requirement(line) for line in about.requires or ()]
        cases = [markers | {"extra": extra} for extra in ("", *requirement.extras)]
        waiting += [need for need in needs if not need.marker or any(map(need.marker.evaluate, cases))]
    return list(wheels.values())


def download_wheel(requirement: str, python: str, machine: str, scratch: Path) -> Path:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    # pip matches these exactly. glibc 2.28 is the oldest that PyTorch's own wheels take.
    tags = [f"manylinux_2_{minor}" for minor in range(28, 16, -1)] + ["manylinux2014"]
    words = [
        "download",
        "--quiet",
        "--no-deps",
        "--only-binary=:all:",
        f"--python-version={python}",
        f"--dest={folder}",
    ]
    words += [f"--platform={tag}_{machine}" for tag in tags]
    done = subprocess.run([sys.executable, "-m", "pip", *words, requirement], capture_output=True, text=True)
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2]
        raise Refused(f"pip found no wheel of {requirement} ({reason}). Check the network, --python and --machine.")
    return next(folder.glob("*.whl"))


def read_cifar10(file: Path | None, scratch: Path) -> dict[str, np.ndarray]:
    try:
        if file is None:
            from torchvision.datasets import CIFAR10

            train, test = (CIFAR10(scratch, train=train, download=True) for train in (True, False))
            arrays = {"x_train": train.data, "x_test": test.data, "classes": np.array(train.classes)}
            return arrays | {"y_train": np.array(train.targets), "y_test": np.array(test.targets)}
        with np.load(file, allow_pickle=False) as stored:
            arrays = dict(stored)
        for part in ("train", "test"):
            images, labels = arrays[f"x_{part}"], arrays[f"y_{part}"]
            if images.dtype != np.uint8 or images.shape[1:] != (32, 32, 3) or len(images) != len(labels):
                raise ValueError(f"x_{part} is {images.dtype} {images.shape}")
        return arrays
    except (OSError, EOFError, KeyError, RuntimeError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise Refused(
            f"CIFAR-10 could not be read ({error}). Give --cifar10 an .npz of x_train, y_train, x_test and y_test, "
            "with uint8 images of 32 x 32 x 3."
        ) from None


def sheets(images: np.ndarray) -> list[bytes]:
    """Lossless WebP takes a third less room than a compressed .npz."""
    encoded = []
    for start in range(0, len(images), GRID**2):
        tiles = images[start : start + GRID**2]
        tiles = np.pad(tiles, [(0, -len(tiles) % GRID), (0, 0), (0, 0), (0, 0)])
        sheet, file = tiles.reshape(-1, GRID, 32, 32, 3).swapaxes(1, 2).reshape(-1, GRID * 32, 3), io.BytesIO()
        Image.fromarray(sheet).save(file, "webp", lossless=True, method=0, quality=50)
        encoded.append(file.getvalue())
    return encoded


def pack(out: Path, wheels: list[Path], arrays: dict[str, np.ndarray], python: str) -> list[Path]:
    """The wheels go first, so that work which needs no data can start from the first part."""
    members = {f"wheels/{wheel.name}": wheel.read_bytes() for wheel in wheels}
    images = {name: array for name, array in arrays.items() if name in ("x_train", "x_test")}
    for name, array in images.items():
        members |= {f"{name}/{number:03}.webp": sheet for number, sheet in enumerate(sheets(array))}
    rest = io.BytesIO()
    np.savez_compressed(rest, **{name: array for name, array in arrays.items() if name not in images})
    members["labels.npz"] = rest.getvalue()

    parts: dict[str, str] = {}  # of each member
    number, room = 1, PART_BYTES
    for name, content in members.items():
        if len(content) > PART_BYTES:
            raise Refused(f"{name} is larger than a part. Install it on that machine, and list it in --has.")
        if len(content) > room:
            number, room = number + 1, PART_BYTES
        parts[name], room = f"part-{number}.zip", room - len(content)
    hashes = {name: {"count": len(x), "sha256": hashlib.sha256(x.tobytes()).hexdigest()} for name, x in images.items()}
    index = json.dumps({"python": python, "parts": parts, "images": hashes})

    out.mkdir(parents=True, exist_ok=True)
    for stale in out.glob("part-*.zip"):
        stale.unlink()
    paths = [out / name for name in dict.fromkeys(parts.values())]
    for path in paths:
        with zipfile.ZipFile(path, "w") as part:
            part.writestr("index.json", index)
            for name in (name for name in members if parts[name] == path.name):
                part.writestr(name, members[name])
    return paths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path, metavar="OUT")
    parser.add_argument("--cifar10", type=Path, metavar="FILE", help="an .npz of it; default: download it")
    parser.add_argument("--has", type=Path, metavar="FILE", help=f"default: {', '.join(USUAL_STACK)}")
    parser.add_argument("--python", default="3.12", help="that machine's version; default: 3.12")
    parser.add_argument("--machine", default="x86_64", choices=["x86_64", "aarch64"])
    options = parser.parse_args()
    markers = {"python_version": options.python, "python_full_version": f"{options.python}.0"}
    markers |= {"sys_platform": "linux", "platform_system": "Linux", "platform_machine": options.machine}
    try:
        installed = read_installed(options.has) if options.has else dict.fromkeys(USUAL_STACK)
        with tempfile.TemporaryDirectory() as scratch:
            arrays = read_cifar10(options.cifar10, Path(scratch))
            download = partial(download_wheel, python=options.python, machine=options.machine, scratch=Path(scratch))
            wheels = missing_wheels(wanted(), installed, markers, download)
            paths = pack(options.out, wheels, arrays, options.python)
    except (Refused, OSError) as error:
        parser.exit(2, f"Error: {error}\n")
    print("Wheels:", ", ".join(" ".join(wheel.name.split("-")[:2]) for wheel in wheels) or "none")
    for path in paths:
        print(f"{path}: {path.stat().st_size / 2**20:.1f} MiB")


if __name__ == "__main__":
    main()
