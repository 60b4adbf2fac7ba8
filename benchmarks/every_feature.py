"""Each feature through each interface, beside the least that it could take. Run it on an idle machine.

python benchmarks/every_feature.py RUN FOLDER [WORD]...

RUN is a finished run of the photos recipe. FOLDER keeps a copy of it and the large inputs. Words choose the jobs.
The least is the job's images decoded once, its passes at the bare rate of their network, and any work of a library's
that it cannot do without. For a command it also has the libraries' import. Each job starts with an empty cache.
The demo attacks one image step by step, so its bare rate is that of one image at a time.
"""

import argparse
import io
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

import robustc
from features.inputs import CAMERA, PHOTO, made
from features.least import Passes, decoding, importing, seconds
from robustc.data.sources.files import images_under
from robustc.files import cache_folder
from robustc.runs import open_run

ORT, TORCH = "import onnxruntime, PIL.Image", "import torch, PIL.Image"
REPORT = f"{TORCH}, matplotlib.figure"
TEACHER, EXPORT = f"{REPORT}, timm", f"{TORCH}, onnxruntime, onnxscript, torch._dynamo"


class Job(NamedTuple):
    name: str
    libraries: str
    command: tuple[Any, ...]
    function: Callable[[], object] | None = None
    files: tuple[Path, ...] = ()
    library_work: Callable[[], object] = lambda: None
    prepare: Callable[[], object] = lambda: None
    script: tuple[Any, ...] = ()  # the bundle's


def call(name: str, libraries: str, verb: str, *given: Any, files: tuple[Path, ...] = (), **options: Any) -> Job:
    """The command and the function of that name."""
    named = {key.replace("_", "-").replace("attacks", "attack"): value for key, value in options.items()}
    flags = [f"--{key}" + f"={value}" * (value is not True) for key, value in named.items()]
    function = partial(getattr(robustc, verb), *given, **options)
    words = [word for each in given for word in (each if isinstance(each, list) else [each])]
    words = [f"--set={word}" if "=" in str(word) else word for word in words]
    return Job(name, libraries, (verb, *words, *flags), function, files)


def jobs(run: Path, folder: Path, out: Path) -> Iterator[Job]:
    source = Path(open_run(run).manifest().data.source)
    photos, file, many = images_under(source), run / "export/student.onnx", folder / "200-class run"
    large, crowd = made(folder / "large", photos, 40, 2, CAMERA), made(folder / "many", photos, 5000, 200, PHOTO)
    sets = {"40 photos of 12 MP": (folder / "large", large), "5,000 photos in 200 classes": (folder / "many", crowd)}

    yield Job("list the recipes", "import typer, yaml", ("recipes", "list"))
    yield Job("check a recipe", "import typer, yaml, pydantic", ("recipes", "check", "quickstart"))
    yield Job("doctor", f"{TORCH}, onnxruntime, openvino", ("doctor",))
    for name, (path, files) in sets.items():
        yield Job(f"data: {name}", "import numpy, PIL.Image", ("data", path, f"--out={out}.html"), files=files)

    short = ["train.max_steps=20", "evaluate.suite=none", "teacher=null"]
    for name, (path, files) in sets.items():
        keys = [f"data.source={path}", *short]
        yield call(f"distill 20 steps: {name}", TORCH, "distill", "photos", keys, files=files, out=out)
    keys = [f"data.source={source}", *short[:2], "data.limit=100", "teacher.views=100"]
    yield call("distill 20 steps: with a teacher", TEACHER, "distill", "photos", keys, files=tuple(photos), out=out)
    keys = [f"data.source={folder / 'large'}", *short[::2]]
    yield call("frontier of two budgets", REPORT, "frontier", "photos", keys, files=large, budgets="0,1/255", out=out)

    def trace() -> None:
        model = robustc.load(run)
        torch.onnx.export(model, (model.blank_images(),), io.BytesIO(), dynamic_shapes=({0: "n"},), verbose=False)

    for name, options in {"fp32 and a bundle": {"bundle": True}, "INT8": {"precision": "int8"}}.items():
        job = call(f"export: {name}", EXPORT, "export", run, limit=32, max_drop=100, **options)
        yield job._replace(library_work=trace)

    yield call("evaluate: 32 photos and the teacher", TEACHER, "evaluate", run, limit=32, out=out)
    alone = {"teacher": "skip", "out": out}
    yield call("evaluate: corruptions", REPORT, "evaluate", run, limit=16, attacks="fgsm", corruptions=True, **alone)
    yield call("evaluate: an ONNX file", f"{REPORT}, onnxruntime", "evaluate", file, limit=32, **alone)
    job = call("evaluate: 200 classes", REPORT, "evaluate", many, limit=200, files=crowd[:200], **alone)
    keys = [f"data.source={folder / 'many'}", *short]
    yield job._replace(prepare=lambda: many.exists() or robustc.distill("photos", keys, many))
    job = call("compare two runs", "import matplotlib.figure", "compare", [run, folder / "twin"], plot=f"{out}.png")
    evaluated = partial(robustc.evaluate, suite="quick", limit=8, teacher="skip")
    yield job._replace(prepare=lambda: [evaluated(each) for each in (run, folder / "twin")])

    for name, (path, files) in {"one photo": (photos[0], tuple(photos[:1])), **sets}.items():
        job = call(f"predict by a file: {name}", ORT, "predict", file, path, files=files)
        yield job._replace(script=(run / "export/bundle/predict.py", path))
        yield call(f"predict by a run: {name}", TORCH, "predict", run, path, files=files)


@contextmanager
def afresh(out: Path) -> Iterator[None]:
    """Downloads are kept."""
    kept = cache_folder("hub")
    with tempfile.TemporaryDirectory() as cache:
        kept.mkdir(parents=True, exist_ok=True)
        Path(cache, "hub").symlink_to(kept.resolve())
        before, os.environ["ROBUSTC_CACHE"] = kept.parent, cache
        shutil.rmtree(out, ignore_errors=True)
        yield
        os.environ["ROBUSTC_CACHE"] = str(before)


def row(name: str, interface: str, taken: float, least: float) -> None:
    print(f"| {name} | {interface} | {taken:.2f} | {least:.2f} | {taken / least:.1f} |", flush=True)


def measure(job: Job, out: Path) -> None:
    job.prepare()
    passes, taken = Passes(), 0.0
    if job.function:
        job.library_work()  # so that its imports are done
        with afresh(out), passes.counting():
            taken = seconds(job.function)
    least = passes.seconds() + decoding(job.files) + seconds(job.library_work)
    if job.function and least > 0.1:
        row(job.name, "Python", taken, least)
    for interface, words in {"command": ("-m", "robustc", *job.command), "bundle": job.script}.items():
        if words:
            with afresh(out):
                words = [sys.executable, *map(str, words)]
                taken = seconds(partial(subprocess.run, words, capture_output=True, check=True))
            row(job.name, interface, taken, least + importing(job.libraries))


def measure_the_demo(run: Path) -> None:
    from robustc_app import views
    from robustc_app.service import Demo

    demo = Demo(run)
    pixels, settings = demo.gallery.images[0], demo.usual_settings(int(demo.gallery.labels[0]))
    for view in views.VIEWS[:-1]:
        demo = Demo(run)  # it would remember the last view's attack
        with (passes := Passes(one_image=True)).counting():
            taken = seconds(partial(views.of_image, demo, view, pixels, settings))
        row(view, "demo", taken, passes.seconds())

    def start() -> None:
        with subprocess.Popen([sys.executable, "-m", "robustc", "demo", run], stderr=subprocess.PIPE) as server:
            next(line for line in server.stderr if b"The demo is at" in line)
            server.kill()

    demo = Demo(run)
    with (passes := Passes(one_image=True)).counting():
        views.of_image(demo, views.SIDE_BY_SIDE, pixels, settings)
    row("start, with the first attack", "demo", seconds(start), importing(f"{TEACHER}, gradio") + passes.seconds())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("folder", type=lambda text: Path(text).resolve())
    parser.add_argument("words", nargs="*", default=[""])
    given = parser.parse_args()
    run, out = given.folder / "run", given.folder / "out"
    if not run.exists():
        for copy in (run, given.folder / "twin"):
            shutil.copytree(given.run, copy, ignore=shutil.ignore_patterns("export"))
        robustc.export(run, bundle=True, limit=8)
    print("| Job | Through | Seconds | The least | Times that |\n|---|---|---|---|---|")
    for job in jobs(run, given.folder, out):
        if any(word in job.name for word in given.words):
            measure(job, out)
    if any(word in "demo" for word in given.words):
        measure_the_demo(run)
