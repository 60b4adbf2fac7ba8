"""The data sets known by name."""

import http.client
import sys
from contextlib import redirect_stdout
from importlib.resources import files
from pathlib import Path

import numpy as np
from filelock import FileLock

from robustc.data.listing import Source, Split
from robustc.data.sources.archive import read_archive
from robustc.data.sources.folder import read_imagenet100
from robustc.errors import InputError, first_line
from robustc.files import cache_folder

_TORCHVISION = {"cifar10": "CIFAR10", "cifar100": "CIFAR100", "fashion-mnist": "FashionMNIST"}


def read_public(name: str) -> Source:
    if name == "sample":
        return read_archive(Path(str(files("robustc.data.sample") / "fashion_mnist.npz")))
    if name == "imagenet100":  # ImageNet has no open download
        return read_imagenet100(cache_folder("downloads") / "imagenet")

    from torchvision import datasets

    root = cache_folder("downloads")
    try:
        # torchvision checks each CIFAR file against its known checksum before it opens it.
        with FileLock(root / f"{name}.lock"), redirect_stdout(sys.stderr):
            parts = [getattr(datasets, _TORCHVISION[name])(root, train=train, download=True) for train in (True, False)]
    except (OSError, RuntimeError, http.client.HTTPException) as error:
        raise InputError(
            f"{name} could not be downloaded ({first_line(error)}). Put torchvision's files for it in {root}, "
            "or use a local copy with --set data.source=FOLDER_OR_NPZ."
        ) from None
    train, test = (
        Split(np.asarray(part.data).reshape(*part.data.shape[:3], -1), np.asarray(part.targets, np.int64))
        for part in parts
    )
    return Source(list(parts[0].classes), train, None, test)
