"""The command line of a bundle's predict.py."""

import argparse
import json
import os
import sys
from pathlib import Path

import numpy as np

from robustc.data.sources.files import images_under
from robustc.errors import InputError, RobustcError, first_line
from robustc_export.answers import BATCH_SIZE, label_images
from robustc_export.description import INPUT, Description

MODELS = ("student.onnx", "student.fp16.onnx", "student.int8.onnx")  # the first that is in the bundle is used


def warn(text: str) -> None:
    print(ascii(text)[1:-1] if not text.isprintable() else text, file=sys.stderr)


class Student:
    """An ONNX file on the CPU. By default it is the one beside this script."""

    name = "onnxruntime, CPU"

    def __init__(self, path: Path | None = None) -> None:
        beside = [Path(__file__).with_name(name) for name in MODELS]
        path = path or next((each for each in beside if each.exists()), beside[0])
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        try:
            self._session = onnxruntime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
        except Exception as error:  # its exception classes share no narrower base
            raise InputError(f"{path} cannot be loaded ({first_line(error)}). Give --model an .onnx file.") from None
        self.description = Description.read(dict(self._session.get_modelmeta().custom_metadata_map), path)

    def logits(self, pixels: np.ndarray) -> np.ndarray:
        return self._session.run(None, {INPUT: pixels})[0]


def main() -> int:
    parser = argparse.ArgumentParser(description="Prints a line of JSON for each image.")
    parser.add_argument("images", nargs="+", type=Path, metavar="IMAGE", help="an image file, or a folder of them")
    parser.add_argument("--top", type=int, metavar="K", help="also give the K likeliest classes")
    parser.add_argument("--model", type=Path, metavar="FILE", help="another of the bundle's .onnx files")
    given = parser.parse_args()
    if given.top is not None and given.top < 1:
        parser.error("--top is a number of classes, from 1 up")
    images = [file for path in given.images for file in (images_under(path, warn) if path.is_dir() else [path])]
    try:
        student, answered = Student(given.model), False
        for start in range(0, len(images), BATCH_SIZE):
            for row in label_images(student, images[start : start + BATCH_SIZE], given.top):
                print(json.dumps(row), flush=True)
                answered |= "error" not in row
        if not answered:
            raise InputError("No image could be read. Give JPEG, PNG or other image files, or folders of them.")
    except RobustcError as error:
        warn(f"Error: {error}")
        return error.exit_code
    except BrokenPipeError:  # as under `head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0
