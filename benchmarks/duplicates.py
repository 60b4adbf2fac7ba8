"""How many planted copies the search finds, and a sheet of what it flags in the untouched images, to judge by eye.

python benchmarks/duplicates.py PHOTOS/flowers PHOTOS/waste sample cifar10

Training images are changed in each way, resized to 50-150% and saved as JPEG at quality 50-95.
"""

import argparse
import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from robustc.data.copies.search import copied_from, copy_groups
from robustc.data.copies.signatures import signature_of
from robustc.data.images import from_array, read_image
from robustc.data.listing import Split
from robustc.data.sources.kinds import read_source
from robustc.preprocessing import Preprocessing
from robustc.recipe.schema import Data

PLANTED, TILE, PAIRS_IN_A_ROW = 150, 80, 8
CHANGES = {
    "Unchanged": lambda image: image,
    "Mirrored": ImageOps.mirror,
    "Turned": lambda image: image.transpose(Image.Transpose.ROTATE_90),
    "Darkened": lambda image: ImageEnhance.Brightness(image).enhance(0.6),
    "Grey": lambda image: image.convert("L"),
    "Cropped to 90%": lambda image: ImageOps.crop(image, min(image.size) // 20),
    "Cropped to 80%": lambda image: ImageOps.crop(image, min(image.size) // 10),
}


def picture(split: Split, row: int) -> Image.Image:
    image = split.images[row]
    return read_image(image, Preprocessing(0, 3)) if split.is_files else from_array(image)


def saved_again(image: Image.Image, random: np.random.Generator) -> Image.Image:
    scale, file = random.uniform(0.5 if min(image.size) >= 64 else 1, 1.5), io.BytesIO()  # nobody shrinks a thumbnail
    image.resize([round(scale * side) for side in image.size]).save(file, "JPEG", quality=int(random.integers(50, 96)))
    return Image.open(file)


def sheet(pairs: list[list[Image.Image]]) -> Image.Image:
    step = 2 * TILE + 10
    page = Image.new("RGB", (PAIRS_IN_A_ROW * step, (len(pairs) // PAIRS_IN_A_ROW + 1) * (TILE + 6)), "white")
    for number, pair in enumerate(pairs):
        row, column = divmod(number, PAIRS_IN_A_ROW)
        for side, image in enumerate(pair):
            page.paste(image.resize((TILE, TILE)), (column * step + side * TILE, row * (TILE + 6)))
    return page


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sources", nargs="+")
    parser.add_argument("--out", type=Path, default=Path("runs/duplicates"))
    options, random = parser.parse_args(), np.random.default_rng(0)
    options.out.mkdir(parents=True, exist_ok=True)
    print(f"| Source | Images | {' | '.join(CHANGES)} | Flagged when untouched |\n" + "|---" * (3 + len(CHANGES)) + "|")
    for name in options.sources:
        source = read_source(Data(source=name))
        places = [(split, row) for split in source.splits.values() for row in range(len(split))]
        signatures = np.array([signature_of(picture(*place)) for place in places])
        found = []
        for change in CHANGES.values():
            rows = random.choice(len(source.train), PLANTED, replace=False)
            planted = np.array([signature_of(saved_again(change(picture(source.train, row)), random)) for row in rows])
            found.append(f"{copied_from(planted, signatures[: len(source.train)]).mean():.0%}")
        _, firsts, groups = np.unique(copy_groups(signatures), return_index=True, return_inverse=True)
        flagged = np.flatnonzero(firsts[groups] != np.arange(len(places)))
        pairs = [[picture(*places[each]) for each in (firsts[groups[row]], row)] for row in flagged]
        sheet(pairs).save(options.out / f"{Path(name).stem}.png")
        print(f"| {Path(name).stem} | {len(places):,} | {' | '.join(found)} | {len(flagged)} |")


if __name__ == "__main__":
    main()
