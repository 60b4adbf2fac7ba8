"""Does a source ten times as large take ten times as long, and can training read a cache that does not fit in memory?

python benchmarks/large_sources.py 20000 200000
"""

import argparse
import multiprocessing
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

SIDE, CAP = 32, 2 * 10**9


def write_images(root, numbers):
    random = np.random.default_rng(numbers.start)
    for label in range(10):
        (root / str(label)).mkdir(parents=True, exist_ok=True)
    for number in numbers:
        shapes = Image.fromarray(random.integers(256, size=(8, 8, 3), dtype=np.uint8))
        shapes.resize((SIDE, SIDE), Image.Resampling.BILINEAR).save(root / str(number % 10) / f"{number}.jpg")


def check(folder):
    from robustc.data.survey import Survey
    from robustc.recipe.schema import Data

    started = time.perf_counter()
    copies = Survey.of(Data(source=str(folder))).summary()["duplicates"]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return f"{time.perf_counter() - started:.0f} s, {peak / 1e9:.2f} GB at most, {copies} copies"


def train_under_a_cap(folder, out):
    """The limit is on what a process may write to, which a copy-on-write map of the cache would count against."""
    import robustc

    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
    keys = {"data.source": folder, "data.image_size": 288, "data.val_size": 16, "student.input_size": 32}
    keys |= {"data.flip": True, "data.light": False, "train.max_steps": 10, "train.batch_size": 16}
    robustc.distill("quickstart_road", keys | {"evaluate.suite": "none", "natural_twin": False}, out)
    largest = max(file.stat().st_size for file in Path(os.environ["ROBUSTC_CACHE"]).rglob("*.pixels"))
    return f"Trained from a cache of {largest / 1e9:.1f} GB, under a cap of {CAP / 1e9:.1f} GB"


def in_a_new_process(root, function, *arguments):
    with tempfile.TemporaryDirectory(dir=root) as cache:
        os.environ["ROBUSTC_CACHE"] = cache
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(function, *arguments).result()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("counts", type=int, nargs="+", help="Training is on the first, at 288 px.")
    counts = parser.parse_args().counts
    with tempfile.TemporaryDirectory() as root:
        images = Path(root, "images")
        for written, count in zip([0, *counts], counts, strict=False):
            write_images(images, range(written, count))
            print(f"{count:,} images: {in_a_new_process(root, check, images)}", flush=True)
            if not written:
                print(in_a_new_process(root, train_under_a_cap, images, Path(root, "run")), flush=True)
