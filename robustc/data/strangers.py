"""Images that belong to no class."""

from pathlib import Path

import numpy as np
from PIL import Image

from robustc.console import warn
from robustc.data.for_model import with_originals
from robustc.data.listing import Split
from robustc.data.sources.files import images_under
from robustc.data.split import sampled
from robustc.errors import InputError
from robustc.preprocessing import Preprocessing

_MOST_STRANGERS = 1000
_GRAINS, _OF_EACH_GRAIN = (1, 1, 2, 4, 8, 32, 224, 224), 6  # random pixels along a side


def load_strangers(folder: Path, preprocessing: Preprocessing) -> Split:
    if not folder.is_dir() or len(paths := images_under(folder, warn)) < 2:
        raise InputError(f"{folder} is not a folder of several images. Give some that belong to none of the classes.")
    listed = Split(np.array(paths, dtype=object), np.zeros(len(paths), np.int64))
    return with_originals(sampled(listed, _MOST_STRANGERS), preprocessing)


def pictures_of_nothing(size: int, channels: int) -> Split:
    """Flat colours, smooth blotches and noise, as from a wall or a covered lens."""
    random = np.random.default_rng(0)
    coarse = [random.integers(256, size=(side, side, 3), dtype=np.uint8) for side in _GRAINS * _OF_EACH_GRAIN]
    pixels = np.array([Image.fromarray(each).resize((size, size), Image.Resampling.BILINEAR) for each in coarse])
    return Split(pixels[..., :channels], np.zeros(len(pixels), np.int64))
