"""Copies that an augmenting tool has marked by their names, however little of the picture they kept."""

import re
from pathlib import Path

import numpy as np

_CHANGE = (
    r"(?:aug(?:mented)?|flip(?:ped)?|[hv]flip|mirror(?:ed)?|rot(?:ated?)?|crop(?:ped)?|blur(?:red)?|noisy|zoom(?:ed)?)"
)
_MARKED = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(.+)\.rf\.[0-9a-f]{32}",  # Roboflow
        r".+?_original_(.+)\.\w+_[0-9a-f-]{36}",  # Augmentor
        rf"(.*?\d.*?)(?:[-_ ]+{_CHANGE}[-_ ]?-?\d*)+",  # `tomato_crop_3` has no number of its own, and is no copy
    )
]


def firsts_by_name(files: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each file, the first with its folder and label that is made from the same original."""
    firsts: dict[tuple[str, int, str], int] = {}
    rows = np.arange(len(files))
    paths = [Path(str(file)) for file in files]
    originals = [next((found[1] for each in _MARKED if (found := each.fullmatch(path.stem))), None) for path in paths]
    marked = set(originals)
    for row, (path, label, original) in enumerate(zip(paths, labels.tolist(), originals, strict=True)):
        if original or path.stem in marked:
            rows[row] = firsts.setdefault((str(path.parent), label, original or path.stem), row)
    return rows
