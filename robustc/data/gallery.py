"""A few test images kept with a run, so that the demo needs no data set."""

import zipfile

import numpy as np

from robustc.data.listing import Split
from robustc.errors import InputError
from robustc.files import replacing
from robustc.runs import Run

_IMAGES = 24


def save_gallery(run: Run, test: Split) -> None:
    """The first of each class. They are not picked for how any model does on them."""
    shown = test.first(_IMAGES)
    with replacing(run.gallery_file) as scratch, scratch.open("wb") as file:
        np.savez_compressed(file, images=shown.images[:], labels=shown.labels)


def load_gallery(run: Run) -> Split:
    if not run.gallery_file.exists():
        return Split(np.empty((0, 1, 1, 1), np.uint8), np.empty(0, np.int64))
    try:
        with np.load(run.gallery_file, allow_pickle=False) as saved:
            return Split(saved["images"], saved["labels"])
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile):
        raise InputError(f"{run.gallery_file} is damaged. Restore it, or delete it to go without a gallery.") from None
