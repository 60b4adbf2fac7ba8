"""Images that belong to no class."""

from pathlib import Path

import numpy as np

from robustc.console import warn
from robustc.data.for_model import with_originals
from robustc.data.listing import Split
from robustc.data.sources.files import images_under
from robustc.data.split import sampled
from robustc.errors import InputError
from robustc.preprocessing import Preprocessing

_MOST_STRANGERS = 1000


def load_strangers(folder: Path, preprocessing: Preprocessing) -> Split:
    if not folder.is_dir() or len(paths := images_under(folder, warn)) < 2:
        raise InputError(f"{folder} is not a folder of several images. Give some that belong to none of the classes.")
    listed = Split(np.array(paths, dtype=object), np.zeros(len(paths), np.int64))
    return with_originals(sampled(listed, _MOST_STRANGERS), preprocessing)
