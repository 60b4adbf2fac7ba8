"""Time and peak memory to load folders of generated JPEGs, and how much of the time goes on looking for copies.

python benchmarks/folder_loading.py 5000 50000
"""

import argparse
import json
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

STORED, READ = (500, 375), 224  # a usual size of photo in a data set, and the side that `photos` reads


def write_photos(root: Path, count: int) -> None:
    """All different, with shapes at several scales and some grain, which is what decoding takes its time over."""
    random = np.random.default_rng(0)
    grain = Image.fromarray(random.integers(256, size=(*STORED[::-1], 3), dtype=np.uint8))
    for number in range(count):
        layers = [Image.fromarray(random.integers(256, size=(side, side, 3), dtype=np.uint8)) for side in (3, 8, 24)]
        shapes = Image.fromarray(np.mean([layer.resize((64, 48)) for layer in layers], 0).astype(np.uint8))
        path = root / str(number % 10) / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.blend(shapes.resize(STORED, Image.Resampling.NEAREST), grain, 0.1).save(path, quality=85)


def load(folder: str, cache: str, checked: bool) -> dict[str, Any]:
    os.environ["ROBUSTC_CACHE"] = cache
    from robustc.data import decode
    from robustc.data.copies.signatures import SIGNATURE
    from robustc.data.load import dataset_of
    from robustc.data.sources.kinds import read_source
    from robustc.hardware import peak_memory, pick_device
    from robustc.manifest import TODAY, Rules
    from robustc.recipe.schema import Data

    options, started = Data(source=folder, image_size=READ), time.perf_counter()
    if not checked:  # the baseline only decodes
        decode.signature_of = lambda *_: np.zeros((), SIGNATURE)
    source = read_source(options)
    dataset_of(source, options, TODAY if checked else Rules(1), search=checked).record(options)
    return {"seconds": round(time.perf_counter() - started, 1), "peak_mb": peak_memory(pick_device("cpu")) // 10**6}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("counts", type=int, nargs="+")
    for count in parser.parse_args().counts:
        row: dict[str, Any] = {"files": count}
        with tempfile.TemporaryDirectory() as root:
            write_photos(Path(root, "photos"), count)
            for checked in (False, True):
                with tempfile.TemporaryDirectory() as cache:
                    for start in ("first", "cached"):
                        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
                            job = fresh.submit(load, f"{root}/photos", cache, checked)
                            row[f"{start}, {'checked' if checked else 'unchecked'}"] = job.result()
        print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
