"""What the user says of a model that does not say it itself."""

import json
import math
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from robustc.errors import InputError, some_of
from robustc.files import read_text
from robustc.preprocessing import Normalisation, Preprocessing
from robustc.recipe.schema import FITS, MAX_IMAGE_SIZE, architecture
from robustc.recipe.values import choice, parse_number

STATED = ("arch", "mean", "std", "image_size", "fit", "crop", "classes", "channels", "output")
_MOST_BYTES = 16 * 2**20


@dataclass(frozen=True)
class Stated:
    arch: str | None = None
    output: str | None = None
    classes: list[str] | None = None
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    flags: tuple[str, ...] = ()  # as they are typed


NOTHING = Stated()


def read_stated(**given: Any) -> Stated:
    given = {name: value for name, value in given.items() if value is not None}
    arch, fit, crop, channels = (given.get(name) for name in ("arch", "fit", "crop", "channels"))
    try:
        arch = arch and architecture(arch)
    except ValueError as error:
        raise InputError(f"--arch: {error}") from None
    if crop is not None and not 0.1 <= crop <= 1:
        raise InputError(f"--crop is the share of the side that is kept, from 0.1 to 1, like 0.875. It is not {crop}.")
    mean, std = (_numbers(f"--{name}", given[name]) if name in given else None for name in ("mean", "std"))
    bgr = None if channels is None else choice("--channels", channels, ("rgb", "bgr")) == "bgr"
    normalisation = _for_pixels_up_to_one(mean, std) if mean or std else Normalisation()
    height, width = _shape(given["image_size"]) if "image_size" in given else (0, None)
    preprocessing = Preprocessing(
        size=height,
        width=width,
        fit=fit and choice("--fit", fit, FITS),
        crop=crop,
        normalisation=normalisation._replace(bgr=bgr),
        states_normalisation=bool(mean),
    )
    flags = [(f"--{name.replace('_', '-')}", _as_typed(value)) for name, value in given.items()]
    classes = _classes(given["classes"]) if "classes" in given else None
    return Stated(arch, given.get("output"), classes, preprocessing, sum(flags, ()))


def _shape(value: Any) -> tuple[int, int | None]:
    """The height, and any other width."""
    parts = re.split(r"\s*[x\u00d7,]\s*", _as_typed(value).strip().lower())
    if len(parts) > 2 or not all(
        part.isdecimal() and len(part) < 9 and 8 <= int(part) <= MAX_IMAGE_SIZE for part in parts
    ):
        raise InputError(
            f"--image-size is a side or HEIGHTxWIDTH, like 224 or 128x256, from 8 to {MAX_IMAGE_SIZE:,}. "
            f"It is not '{str(value)[:60]}'."
        )
    return int(parts[0]), int(parts[-1]) if int(parts[-1]) != int(parts[0]) else None


def _as_typed(value: Any) -> str:
    return str(value) if isinstance(value, str | os.PathLike) else ",".join(map(str, _listed(value)))


def _listed(value: Any) -> list[Any]:
    value = value.flatten().tolist() if hasattr(value, "flatten") else value
    return list(value) if isinstance(value, list | tuple) else [value]


def _numbers(flag: str, value: Any) -> list[float]:
    parts = re.split(r"[\s,;]+", value.strip("[]() ,")) if isinstance(value, str) else _listed(value)
    try:
        numbers = [float(parse_number(part) if isinstance(part, str) else part) for part in parts]
    except (ValueError, TypeError):
        numbers = []
    if len(numbers) not in (1, 3) or not all(map(math.isfinite, numbers)):
        raise InputError(f"{flag} takes one number or three, like 0.485,0.456,0.406, not '{str(value)[:60]}'.")
    return numbers


def _for_pixels_up_to_one(mean: list[float] | None, std: list[float] | None) -> Normalisation:
    if mean is None or std is None:
        raise InputError("Give --mean and --std together. A model that takes [0, 1] has --mean 0 --std 1.")
    if min(std) <= 0:
        raise InputError("--std must be above 0.")
    white = 255 if max(mean + std) > 2 else 1  # as Keras and OpenMMLab give them
    count = max(len(mean), len(std))
    mean, std = ([each / white for each in values] * (count // len(values)) for values in (mean, std))
    return Normalisation(tuple(mean), tuple(std))


def _classes(value: Any) -> list[str]:
    if isinstance(value, str | os.PathLike) and os.path.isfile(os.path.expanduser(value)):  # noqa: PTH111, PTH113
        names = _in_file(Path(value).expanduser())  # os.path, since pathlib raises on a list too long for a name
    elif isinstance(value, os.PathLike) or (isinstance(value, str) and "," not in value):
        raise InputError(f"--classes: '{value}' is neither a file nor a list with commas, like cat,dog.")
    else:
        names = value.strip(", ").split(",") if isinstance(value, str) else _listed(value)
    names = [str(name).strip() for name in names]
    if len(names) < 2 or not all(names):
        raise InputError(f"--classes needs a name for each of two or more outputs, in order. It has: {some_of(names)}")
    return names


def _in_file(path: Path) -> list[Any]:
    """One name a line, or JSON: a list, or a mapping between names and numbers."""
    if path.stat().st_size > _MOST_BYTES:
        raise InputError(f"--classes: {path} is not a list of names. Write one name on each line.")
    text = read_text(path).strip()
    if path.suffix.lower() != ".json":
        lines = [line for line in text.splitlines() if line.strip()]
        return lines[0].split(",") if len(lines) == 1 else lines
    try:
        names = json.loads(text)
        names = names.get("id2label", names) if isinstance(names, dict) else names
        if isinstance(names, dict):
            by_row = {str(row): name for name, row in names.items()} | names
            names = [by_row[str(row)] for row in range(len(names))]
        return [", ".join(name) if isinstance(name, list) else name for name in names]
    except (ValueError, KeyError, TypeError):
        raise InputError(f"--classes: {path} must hold a JSON list of names, or number them from 0.") from None
