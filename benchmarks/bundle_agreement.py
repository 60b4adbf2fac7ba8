"""How often a bundle's programs give `robustc predict`'s label, on a folder of photos.

python benchmarks/bundle_agreement.py RUN PHOTOS [PYTHON]

Export with `--bundle --target litert --precision fp32,int8` first. PYTHON runs predict.py.
"""

import base64
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from playwright.sync_api import sync_playwright

import robustc

CLASSIFY = """async ([text, canvasSide]) => {
  let source = new Blob([Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0))]);
  if (canvasSide) {
    const picture = await createImageBitmap(source), side = Math.min(picture.width, picture.height);
    source = new OffscreenCanvas(canvasSide, canvasSide);
    const corner = [(picture.width - side) / 2, (picture.height - side) / 2];
    source.getContext("2d").drawImage(picture, ...corner, side, side, 0, 0, canvasSide, canvasSide);
  }
  return classify(source);
}"""


def compare(title, rows, expected):
    pairs = list(zip(rows, expected, strict=True))
    labels, sure = (sum(row[key] == right[key] for row, right in pairs) for key in ("label", "sure"))
    gap = np.max([abs((row["sureness"] or 0) - (right["sureness"] or 0)) for row, right in pairs])
    print(
        f"{title}: {labels} labels and {sure} of `sure` agree, of {len(pairs)}; sureness within {gap:.3f}", flush=True
    )


def printed(*command):
    return subprocess.run(command, capture_output=True, check=True, encoding="utf-8").stdout.splitlines()


def by_mediapipe(file, photos):
    example = Path(__file__).parents[1] / "examples/classify_mediapipe.py"
    lines = (line.split("\t") for line in printed(sys.executable, example, file, *photos))
    return [{"label": label, "sureness": float(score), "sure": not doubt} for label, score, *doubt in lines]


def main(run, folder, python=sys.executable):
    bundle, expected = Path(run, "export/bundle").resolve(), robustc.predict(run, folder)
    photos, side = [row["path"] for row in expected], robustc.load(run).image_size
    compare("predict.py", map(json.loads, printed(python, bundle / "predict.py", *photos)), expected)
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update"]
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags).new_page(offline=True)
        page.goto((bundle / "index.html").as_uri())
        texts = [base64.b64encode(Path(photo).read_bytes()).decode() for photo in photos]
        for title, canvas in (("index.html", 0), ("index.html, if a canvas resized", side)):
            compare(title, [page.evaluate(CLASSIFY, [text, canvas]) for text in texts], expected)
    with tempfile.TemporaryDirectory() as scratch:
        squares = [Path(scratch, f"{number}.png") for number in range(len(photos))]
        for photo, square in zip(photos, squares, strict=True):
            ImageOps.fit(Image.open(photo).convert("RGB"), (side, side)).save(square)
        for file in sorted(bundle.glob("*.tflite")):
            compare(f"MediaPipe, {file.name}", by_mediapipe(file, squares), robustc.predict(file, squares))


if __name__ == "__main__":
    main(*sys.argv[1:])
