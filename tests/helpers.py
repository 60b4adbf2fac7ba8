"""Small models, data and recipes that the tests share."""

import json
import shutil
import signal
import subprocess
import sys
import uuid
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image
from torch import nn
from typer.testing import CliRunner

import robustc
from robustc.attacks.catalog import Attack
from robustc.cli.main import app
from robustc.data.batches import Images, gather
from robustc.data.dataset import Dataset
from robustc.data.listing import Split
from robustc.data.load import load_dataset
from robustc.data.sources.public import read_public
from robustc.evaluation import cache
from robustc.models.model import Model
from robustc.networks.build import build, specify
from robustc.networks.store import load_teacher
from robustc.pipeline.plan import student_stage
from robustc.recipe.load import LoadedRecipe, check_keys
from robustc.recipe.schema import Data, Shape
from robustc.runs import Run
from robustc.train import loop
from robustc.train.step import Learner

CPU = torch.device("cpu")
LABELS = torch.arange(8) % 5
# A run of about a second. fp32, so that results do not depend on whether the CPU has bf16.
TINY = {
    "student.arch": "wrn-10-4",  # at the quickstart's width, with half the layers of its student
    "data.limit": 256,
    "data.val_size": 32,
    "train.epochs": 2,
    "train.batch_size": 32,
    "train.precision": "fp32",
    "train.device": "cpu",
    "attack.steps": 1,
    "attack.step_size": None,
    "evaluate.limit": 16,
}
SMALL_TEACHER = {"teacher.set.student.width": 0.5, "natural_twin": False}  # for the quickstart
EVERY_OPTION = {"label_smoothing": 0.1, "grad_align": 0.2, "igdm": 1, "awp": 0.005}
LEARNING = TINY | {"data.limit": 2500, "data.val_size": 100, "train.epochs": 3, "evaluate.limit": 200}
LEARNING["train.optimizer"] = "muon"
LEARNING_BY_SGD = LEARNING | {
    "student.arch": "resnet18",
    "train.optimizer": "sgd",
}  # for sweeps, being slower


def swept(*values):
    """A test's parameters that run only with --sweeps."""
    return pytest.param(*values, marks=pytest.mark.sweep)


def shorten_attacks(patch):
    """For a test that is not about their strength. What they find is cached apart from the real attacks' results."""
    run = Attack.run
    patch.setattr(Attack, "run", lambda attack, *rest: run(replace(attack, steps=min(attack.steps, 2)), *rest))
    patch.setattr(cache, "_attack_code", lambda: ["shortened"])


def sets(overrides):
    return [
        word for key, value in overrides.items() for word in ("--set", f"{key}={'null' if value is None else value}")
    ]


def cli(*words):
    """The command, in this process. An exception that escapes it would be a traceback, and fails the test."""
    return CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)


def cli_json(*words):
    result = cli(*words, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def refused(*words):
    result = cli(*words)
    assert result.exit_code == 2, result.stdout + result.stderr
    assert result.stdout == ""
    return result.stderr


def modules_imported_by(*words):
    """The top-level modules that the command loads in a fresh process, and what it printed."""
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "robustc", *map(str, words)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-2000:]
    lines = [line for line in done.stderr.splitlines() if line.startswith("import time:")]
    return {line.split("|")[-1].strip().split(".")[0] for line in lines}, done.stdout


def export_quickly(run, **keys):
    """For a test that needs the files, and not their figures."""
    with pytest.MonkeyPatch.context() as patch:
        shorten_attacks(patch)
        return robustc.export(run, limit=4, max_drop=100, **keys)


def history(run):
    return [{key: value for key, value in epoch.items() if key != "seconds"} for epoch in Run(Path(run)).metrics()]


def assert_same_run(first, second):
    for name in ("student.safetensors", "checkpoint/last.safetensors"):
        tensors = (safetensors.torch.load_file(Path(run, name)) for run in (first, second))
        torch.testing.assert_close(*tensors, rtol=0, atol=0)
    assert history(first) == history(second)


def stop_after(monkeypatch, step):
    take_step = loop.Trainer.take_step

    def interrupting(trainer):
        take_step(trainer)
        if trainer.counters.step == step:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(loop.Trainer, "take_step", interrupting)


def network(arch="resnet18", size=16, classes=5, channels=3, seed=0, **shape):
    """Untrained, but with BatchNorm statistics as varied as a trained one's: fresh ones would hide a bad fold."""
    torch.manual_seed(seed)
    if not arch.startswith("timm/"):
        shape.setdefault("width", 0.125)
    statistics = [0.4] * channels, [0.25] * channels
    model = build(
        specify(arch, Shape(**shape), class_count=classes, channels=channels, image_size=size, statistics=statistics)
    )
    with torch.no_grad():
        for norm in (module for module in model.modules() if isinstance(module, nn.BatchNorm2d)):
            norm.momentum = None
            norm.weight.uniform_(0.5, 1.5)
            norm.bias.normal_(0, 0.3)
        model.train()(torch.rand(16, channels, size, size))
        for norm in (module for module in model.modules() if isinstance(module, nn.BatchNorm2d)):
            norm.momentum = 0.1
    return model.eval()


def learner(method, execution, arch="resnet18", dtype=torch.float32, pretrained=False, **keys):
    defaults = {"data": {"source": "-"}, "student": {"arch": arch}, "method": {"name": method}, "attack": {"steps": 2}}
    recipe = check_keys(defaults | keys)
    teacher = network(width=0.25, seed=1).to(dtype) if recipe.method.uses_teacher or recipe.train.igdm else None
    natural = network(seed=2).to(dtype) if recipe.method.uses_natural_model else None
    student = network("timm/test_vit", patch_size=4) if method == "at_prm" else network(arch)
    student.spec = student.spec.model_copy(update={"started_from": "some hash" if pretrained else None})
    made = Learner(recipe, student.to(dtype), teacher, LABELS, execution, natural)
    made.optimizer.set_rate(0.3)
    return made, teacher


def take_steps(made, count=2):
    device, dtype = made.execution.device, made.student.mean.dtype
    for step in range(count):
        torch.manual_seed(step)
        images = Images(torch.rand(8, 3, 16, 16).to(device, dtype), LABELS.to(device), torch.arange(8, device=device))
        terms = made.step(images, *torch.tensor([0.5, 0.1], dtype=dtype, device=device))
    return terms


def as_teacher(arch, weights, classes=5, size=32, channels=3, **shape):
    """The network that a recipe's `teacher: {arch, weights}` gives, on data of that kind."""
    names = [str(number) for number in range(classes)] if isinstance(classes, int) else classes
    images = Split(np.zeros((2, size, size, channels), np.uint8), np.arange(2))
    keys = {"data": {"source": "none"}, "student": {"arch": "resnet18", "width": 0.125}, "method": {"name": "starship"}}
    recipe = check_keys(keys | {"teacher": {"arch": arch, "weights": str(weights), "adapt": "none", **shape}})
    student = student_stage(LoadedRecipe("test", recipe), Dataset(names, images, images, images))
    return load_teacher(student.teacher.record(), student.spec)


def model_of(logits, classes, gradients=None, batch_size=64, **more):
    functions = {"logits": logits, "gradients": gradients or logits, "query": logits}
    names = [str(number) for number in range(classes)]
    return Model(**functions, identity=uuid.uuid4().hex, classes=names, device=CPU, usual_batch_size=batch_size, **more)


def sample_test(count):
    return read_public("sample").test.first(count)


def sample_pixels(count):
    x, labels, _ = gather(sample_test(count), np.arange(count), CPU)
    return x.clone(memory_format=torch.contiguous_format), labels


def write_images(root, counts, size=12, seed=0):
    """`counts` maps a folder under `root` to its number of noise images."""
    random = np.random.default_rng(seed)
    for folder, count in counts.items():
        (root / folder).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            Image.fromarray(random.integers(256, size=(size, size, 3), dtype=np.uint8)).save(
                root / folder / f"{number}.png"
            )
    return root


def scene(seed, size=(96, 72)):
    """A picture with shapes at every scale, as a photo has."""
    random = np.random.default_rng(seed)
    layers = [
        np.asarray(Image.fromarray(random.integers(256, size=(side, side, 3), dtype=np.uint8)).resize(size), float)
        for side in (3, 6, 12, 24)
    ]
    return Image.fromarray((2 * np.mean(layers, 0) - 128).clip(0, 255).astype(np.uint8))


def write_scenes(root, counts, seed=0):
    """Like `write_images`, with names that are not repeated between folders."""
    for folder, count in counts.items():
        (root / folder).mkdir(parents=True, exist_ok=True)
        for _ in range(count):
            scene(seed).save(root / folder / f"{seed:04}.png", compress_level=1)
            seed += 1
    return root


def load_images(source, **options):
    return load_dataset(Data(source=str(source), **options))


def write_sample_npz(path, names, train=400, test=60):
    """The sample's first few classes, under new names."""
    source, arrays = read_public("sample"), {}
    for part, split, count in (("train", source.train, train), ("test", source.test, test)):
        split = split.take(np.flatnonzero(split.labels < len(names))[:count])
        arrays |= {f"x_{part}": split.images, f"y_{part}": split.labels}
    np.savez(path, classes=names, **arrays)
    return path


def restore_taught_run():
    """Into the working folder. An earlier release stored it: its teacher had a head fitted, and its test set copies."""
    shutil.copytree(Path(__file__).parent / "compatibility/format1_taught", ".", dirs_exist_ok=True)
    shutil.copytree(Path(__file__).parent / "compatibility/format1", "stored")
    for file in (*Path().glob("*/*.json"), *Path().glob("*/*.yaml"), Path("finished/export/export.json")):
        file.write_text(file.read_text().replace("FOLDER", Path.cwd().as_posix()))
