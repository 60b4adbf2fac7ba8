"""The bundle, run without robustc: by Python, by Chromium and by MediaPipe."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import robustc
from browser import chromium
from helpers import TINY, cli, export_quickly, refused, scene
from robustc.data.images import fitted
from robustc.files import cache_folder
from robustc.preprocessing import Preprocessing
from robustc.runs import open_run
from robustc_export import bundle as bundle_package
from robustc_export.bundle import web_runtime
from robustc_export.gate import Gate

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
CLASSES = ["</script><img src=x onerror=document.title=1>", "{{ 7 * 7 }} \"'\\ &amp;", "薔薇 🌹"]
MODELS = {"student.onnx", "student.int8.onnx", "student.fp32.tflite", "student.int8.tflite"}
OTHERS = {"labels.txt", "predict.py", "requirements.txt", "index.html", "MODEL_CARD.md"}


def shapes(number, size):
    """Its class is the colour that is bright in its upper half, so that turning it matters."""
    pixels = np.array(scene(number, size)) // 2
    pixels[: size[1] // 2, :, number % 3] += 30 + number * 7 % 90
    return Image.fromarray(pixels)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for number, size in enumerate([(97, 61), (45, 300), (640, 481), (20, 15)] * 3):
        shapes(number, size).save(folder / f"{number:02}.jpg")
    (turned := Image.Exif())[0x0112] = 6
    shapes(1, (90, 60)).rotate(90, expand=True).save(folder / "turned.jpg", exif=turned)
    (clear := shapes(2, (90, 60))).putalpha(
        Image.linear_gradient("L").resize((90, 60)).point(lambda a: 255 * (a < 150))
    )
    clear.save(folder / "transparent.png")
    return sorted(map(str, folder.iterdir()))


@pytest.fixture(scope="module")
def bundle(tmp_path_factory, photos):
    """Of a colour student, as MediaPipe needs, that is sure of half the photos."""
    root, arrays = tmp_path_factory.mktemp("bundle"), {"classes": CLASSES}
    for part, numbers in (("train", range(210)), ("test", range(210, 222))):
        arrays |= {f"x_{part}": [shapes(each, (24, 24)) for each in numbers], f"y_{part}": np.array(numbers) % 3}
    np.savez(root / "images.npz", **arrays)
    keys = {"data.source": str(root / "images.npz"), "data.val_size": 12, "method.name": "natural", "evaluate.limit": 2}
    keys |= {"train.epochs": 6, "natural_twin": False, "threat.eps": 0.01}
    run = open_run(robustc.distill("quickstart_road", TINY | keys, root / "run")["run"])
    middle = float(np.median([row["sureness"] for row in robustc.predict(run.path, photos)]))
    run.update_manifest(abstention=run.manifest().abstention.model_copy(update={"threshold": middle}))
    return Path(export_quickly(run.path, bundle=True, target="litert", precision=["fp32", "int8"])["bundle"])


@pytest.fixture(scope="module")
def expected(bundle, photos):
    rows = robustc.predict(bundle / "student.onnx", photos, top=3)
    assert {row["label"] for row in rows} == set(CLASSES) and sum(row["sure"] for row in rows) == len(rows) / 2
    return rows


def test_predict_py_gives_robustcs_rows_with_only_its_requirements(bundle, photos, expected):
    def run(*words):
        command = [sys.executable, "-I", "-X", "importtime", bundle / "predict.py", *words]
        done = subprocess.run(command, capture_output=True, text=True)
        return done.returncode, [json.loads(line) for line in done.stdout.splitlines()], done.stderr

    assert {path.name for path in bundle.iterdir()} == MODELS | OTHERS
    assert (bundle / "labels.txt").read_text("utf-8").splitlines() == CLASSES
    code, rows, log = run(Path(photos[0]).parent, "gone.jpg", "--top", "3")
    assert (code, rows[:-1], rows[-1]["label"]) == (0, expected, None) and "No such file" in rows[-1]["error"]
    assert not any(f" {name}" in log for name in ("robustc", "torch", "pydantic", "rich", "joblib"))
    assert run("--model", bundle / "student.int8.onnx", *photos)[1] == robustc.predict(
        bundle / "student.int8.onnx", photos
    )
    for words in (["gone.jpg"], ["--model", bundle / "labels.txt", photos[0]]):
        code, _, log = run(*words)
        assert code == 2 and "Error: " in log and "Traceback" not in log
    # No name is missing on a path that was not taken, and no two modules gave it the same one.
    subprocess.run(
        [sys.executable, "-m", "ruff", "check", "--isolated", "--select=F", bundle / "predict.py"], check=True
    )


@pytest.mark.usefixtures("short_attacks")
def test_a_bundle_holds_only_files_that_passed_with_its_threshold(bundle, monkeypatch):
    run = shutil.copytree(bundle.parents[1], Path("run"))
    (run / "export/bundle/notes.txt").write_text("mine")
    words = "export", run, "--bundle", "--sure", "answered=100", "--limit", 2, "--json"
    with monkeypatch.context() as patch:
        patch.setattr(Gate, "_losses", lambda *_: ["it lost"])
        result = cli(*words)
    assert (result.exit_code, json.loads(result.stdout)["bundle"]) == (3, None) and "No ONNX file" in result.stderr
    result = cli(*words)
    assert result.exit_code == 0 and "leaves out the earlier student.int8.onnx" in result.stderr
    assert {path.name for path in (run / "export/bundle").iterdir()} == OTHERS | {"student.onnx", "notes.txt"}
    lowest = open_run(run).manifest().abstention.cuts[0].threshold
    assert robustc.Predictor(run / "export/bundle/student.onnx").threshold == lowest


def test_the_web_runtime_is_checked_and_comes_without_npm_too(bundle, monkeypatch):
    genuine, mirror = web_runtime.web_runtime(), shutil.copytree(cache_folder(web_runtime.PACKAGE), Path("mirror"))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=mirror)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(web_runtime, "_CDN", f"http://127.0.0.1:{server.server_port}")
        for name, value in {"PATH": "", "ROBUSTC_CACHE": "cache", "no_proxy": "*"}.items():
            monkeypatch.setenv(name, value)
        assert web_runtime.web_runtime() == genuine
        for folder in (mirror, cache_folder(web_runtime.PACKAGE)):
            next(folder.glob("*.mjs")).write_text("alert(1)")
        message = refused("export", bundle.parents[1], "--bundle")
        server.shutdown()
    assert "other hashes" in message and "Exporting" not in message


@pytest.fixture(scope="module")
def browser():
    with chromium("--use-fake-ui-for-media-stream", offline=True, viewport={"width": 360, "height": 700}) as context:
        yield context


def test_the_page_gives_the_same_answers_from_a_disk_with_no_network(browser, bundle, photos, expected):
    page, asked, errors = browser.new_page(), [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("pageerror", errors.append)
    page.goto(Path(shutil.copy(bundle / "index.html", ".")).resolve().as_uri())
    result, answer = page.locator("#result"), page.locator("#answer")
    expect(answer).to_have_text("Ready")
    for photo, row in zip(photos, expected, strict=True):
        page.set_input_files("#file", photo)
        expect(result).to_have_attribute("aria-busy", "false")
        assert answer.text_content() == (row["label"] if row["sure"] else "Not sure")
        assert page.locator("#top li :first-child").all_text_contents() == [each["label"] for each in row["top"]]
        theirs = page.evaluate("bytes => classify(new Blob([new Uint8Array(bytes)]))", list(Path(photo).read_bytes()))
        assert theirs["sureness"] == pytest.approx(row["sureness"], abs=0.05), photo
    assert page.title() == "run" and page.evaluate("document.documentElement.scrollWidth") == 360

    dropped = "() => { const data = new DataTransfer(); data.items.add(new File(['no'], 'a.jpg')); return data }"
    page.dispatch_event("body", "drop", {"dataTransfer": page.evaluate_handle(dropped)})
    expect(answer).to_have_text("Cannot read that")
    page.get_by_role("button", name="Use camera").click()
    expect(page.locator("#top li")).to_have_count(3)
    page.get_by_role("button", name="Keep this one").click()
    expect(page.get_by_role("button", name="Use camera")).to_be_visible()
    assert not errors and [url for url in asked if not url.startswith("blob:")] == [page.url]


def test_the_page_resizes_as_pillow_does(browser):
    page = browser.new_page()
    page.add_script_tag(path=Path(bundle_package.__file__).with_name("pixels.js"))
    script = (
        "async ([bytes, about]) => [...pixelsOf(await createImageBitmap(new Blob([new Uint8Array(bytes)])), about)]"
    )
    for size in ((64, 20), (33, 301), (9, 14)):
        (photo := scene(0, size).point(lambda level: 32 + level * 3 // 4)).save("photo.png")
        for about in (Preprocessing(24, 3, "crop"), Preprocessing(24, 1, "pad"), Preprocessing(24, 3, "squash")):
            pixels = np.array(page.evaluate(script, [list(Path("photo.png").read_bytes()), about._asdict()]))
            # Pillow may take the two directions in either order, and rounds and clips between them.
            assert np.abs(np.rint(pixels * 255) - fitted(photo, about).transpose(2, 0, 1).ravel()).max() <= 1


@pytest.mark.parametrize("name", ["student.fp32.tflite", "student.int8.tflite"])
def test_mediapipe_names_the_classes_and_agrees(bundle, name):
    squares = [f"{number}.png" for number in range(12)]
    for number, square in enumerate(squares):
        shapes(number, (24, 24)).save(square)
    command = [sys.executable, ROOT / "examples/classify_mediapipe.py", bundle / name, *squares]
    with socket.socket() as closed:  # MediaPipe reports its use to its makers, and a test must not
        closed.bind(("127.0.0.1", 0))
        changed = {"https_proxy": f"http://127.0.0.1:{closed.getsockname()[1]}", "no_proxy": "", "NO_PROXY": ""}
        done = subprocess.run(command, capture_output=True, env=os.environ | changed | {"PYTHONUTF8": "1"})
    assert done.returncode == 0, done.stderr.decode()
    for line, row in zip(done.stdout.decode().splitlines(), robustc.predict(bundle / name, squares), strict=True):
        label, score, *doubt = line.split("\t")
        assert (label, not doubt) == (row["label"], row["sure"])
        assert float(score) == pytest.approx(row["sureness"], abs=0.01)
