"""Large inputs, made from a folder of ordinary photos."""

from itertools import cycle
from pathlib import Path

import numpy as np
from PIL import Image

CAMERA, PHOTO = (4000, 3000), (400, 300)


def made(folder: Path, photos: list[Path], count: int, classes: int, size: tuple[int, int]) -> tuple[Path, ...]:
    """Each is four random crops side by side, so that none is a copy, with a sensor's noise. They are made once."""
    files = tuple(folder / f"class {number % classes}" / f"{number}.jpg" for number in range(count))
    if files[-1].exists():
        return files
    random, (width, height) = np.random.default_rng(0), size
    sources, noise = cycle([Image.open(each).convert("RGB") for each in photos[:499]]), _noise(random, size)
    for file in files:
        image = Image.new("RGB", size)
        for corner in ((0, 0), (width // 2, 0), (0, height // 2), (width // 2, height // 2)):
            source = next(sources)
            left, top = random.random(2) * source.size / 2
            box = left, top, left + source.width / 2, top + source.height / 2
            image.paste(source.resize((width // 2, height // 2), Image.Resampling.BILINEAR, box), corner)
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.blend(image, noise, 0.05).save(file, quality=90)
    return files


def _noise(random: np.random.Generator, size: tuple[int, int]) -> Image.Image:
    return Image.fromarray(random.integers(256, size=(size[1], size[0], 3), dtype=np.uint8))
