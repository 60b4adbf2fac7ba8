"""Distil a large teacher into a small adversarially robust student.

The names here and in `robustc.plugin` are the whole public interface. Each function imports what it needs when it is
called, so that `import robustc` is instant, and a wrong path or flag is refused before torch is imported.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from robustc.arguments import checked as _checked
from robustc.errors import InputError, RobustcError
from robustc.suites import DEFAULT_SUITE as _DEFAULT_SUITE

if TYPE_CHECKING:
    from numpy import ndarray
    from PIL.Image import Image
    from torch.nn import Module

    from robustc.predictor import Predictor

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "Predictor",
    "RobustcError",
    "compare",
    "distill",
    "evaluate",
    "export",
    "frontier",
    "load",
    "predict",
    "sweep",
]

_Path = str | os.PathLike[str]


def _on_cpu(device: str) -> bool:
    from robustc.hardware import pick_device

    return device.lower() == "cpu" or (device.lower() == "auto" and pick_device().type == "cpu")


@_checked
def load(run: _Path | None = None) -> Module:
    """A run's student, in eval mode on the CPU: float pixels in [0, 1], NCHW, in; logits out.

    It has `classes`, `image_size`, `threat` (a dict of `norm` and `eps`) and `plain_state_dict()`.
    """
    from robustc.runs import open_run

    found = open_run(run)
    from robustc.networks.store import load_student

    return load_student(found)


@_checked
def distill(
    recipe: _Path | Mapping[str, Any],
    overrides: Mapping[str, Any] | Iterable[str] | None = None,
    out: _Path | None = None,
    *,
    resume: bool = False,
    dry_run: bool = False,
    extend: _Path | None = None,
) -> dict[str, Any]:
    """Train a student from a recipe: its name, its file or a dict of its keys.

    `overrides` is `{"train.epochs": 2}` or `["train.epochs=2"]`.
    `extend` names a finished run of the same recipe with fewer epochs, from whose last step this one goes on.
    """
    from robustc.recipe.load import load_recipe
    from robustc.recipe.locate import absolute
    from robustc.runs import Run, check_free, open_run

    loaded, earlier = load_recipe(recipe, overrides, _on_cpu), None if extend is None else open_run(extend)
    if out is not None:
        check_free(Run(absolute(out)), resume)
    from robustc.pipeline import run

    return run.distill(loaded, out, resume, dry_run, earlier)


@_checked
def sweep(
    recipe: _Path,
    methods: str | Sequence[str] = (),
    *,
    seeds: int = 1,
    overrides: Mapping[str, Any] | Iterable[str] | None = None,
    out: _Path | None = None,
) -> dict[str, Any]:
    """Train a recipe with each method and seed, skipping finished runs, and `compare` them all."""
    from robustc.recipe.locate import absolute, find_recipe
    from robustc.recipe.sweep import sweep_recipes
    from robustc.runs import check_holds_runs

    recipes = sweep_recipes(recipe, [methods] if isinstance(methods, str) else methods, seeds, overrides, _on_cpu)
    folder = absolute(out or f"runs/{find_recipe(recipe).stem}-sweep")
    check_holds_runs(folder, "sweep")
    from robustc.pipeline.sweep import run_sweep
    from robustc.report.compare import compare_runs

    return compare_runs(run_sweep(recipes, folder), folder / "comparison.png", may_be_empty=True)


@_checked
def frontier(
    recipe: _Path | Mapping[str, Any],
    overrides: Mapping[str, Any] | Iterable[str] | None = None,
    out: _Path | None = None,
    *,
    budgets: str | Sequence[float | str] | None = None,
) -> dict[str, Any]:
    """Train a student for each budget, each going on from the last, and write a page that says which to export.

    `budgets` is like `"0,1/255,2/255,4/255"`, which is the default for `linf`. Repeat the call to go on after a stop.
    """
    from robustc.recipe.budgets import read_budgets
    from robustc.recipe.load import load_recipe
    from robustc.recipe.locate import absolute
    from robustc.runs import check_holds_runs

    loaded = load_recipe(recipe, overrides, _on_cpu)
    wanted, folder = read_budgets(budgets, loaded.recipe.threat), absolute(out or f"runs/{loaded.name}-frontier")
    check_holds_runs(folder, "frontier")
    from robustc.pipeline.frontier import train_frontier

    return train_frontier(loaded, wanted, folder)


@_checked
def evaluate(
    model: _Path | Module | None = None,
    *,
    data: Any = None,
    suite: str | None = None,
    attacks: str | Sequence[str] = (),
    eps: float | str | None = None,
    norm: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    transfer_from: _Path | Module | None = None,
    teacher: str = "quick",
    device: str = "auto",
    batch_size: int | None = None,
    out: _Path | None = None,
    corruptions: bool = False,
    patch_size: float | None = None,
    before_resize: bool = False,
    baseline: _Path | Module | None = None,
    strangers: _Path | None = None,
    fallback: _Path | Module | None = None,
    sure: str | None = None,
    min_clean: float | None = None,
    min_robust: float | None = None,
    arch: str | None = None,
    mean: Any = None,
    std: Any = None,
    image_size: Any = None,
    fit: str | None = None,
    crop: float | None = None,
    classes: Any = None,
    channels: str | None = None,
    output: str | None = None,
) -> dict[str, Any]:
    """Measure a model, and write its report and model card. The default is the `screened` suite.

    `model` is a run, an exported file, `timm/NAME`, `hf:OWNER/NAME`, a checkpoint, a torch module, or anyone's
    ONNX, LiteRT or OpenVINO file.
    `data` is a path, a pair `(pixels, labels)` of arrays or tensors, or a torch Dataset.
    `arch` and the arguments after it say what someone else's model does not state itself.
    An accuracy below `min_clean` or `min_robust` raises nothing: look at `passed` in the result.
    """
    given = dict(locals())
    from robustc.pipeline.options import read_options
    from robustc.runs import open_run

    given["attacks"] = attacks if isinstance(attacks, str) else list(attacks)
    options = read_options(given)
    options.check(source := open_run(None).path if model is None else model)
    from robustc.pipeline.evaluate import evaluate_source

    return evaluate_source(source, options).as_dict()


@_checked
def export(
    run: _Path | None = None,
    *,
    precision: str | Sequence[str] = "fp32",
    target: str | Sequence[str] = (),
    trt: bool = False,
    full_range: bool = False,
    bundle: bool = False,
    sure: str | None = None,
    max_drop: float = 1.0,
    limit: int | None = 1000,
    data: _Path | None = None,
    suite: str = _DEFAULT_SUITE,
    device: str = "auto",
    min_clean: float | None = None,
    min_robust: float | None = None,
) -> dict[str, Any]:
    """Write, attack and time deployable files. A failed gate raises nothing: look at `passed` in the result.

    `target` is one or more of onnx (the default), openvino, litert and tensorrt.
    `full_range` gives INT8 weights all 8 bits, for CPUs that have VNNI or are Arm's.
    `bundle` also writes a folder that runs without robustc, in Python and in a browser.
    `sure` moves the files' threshold of "not sure", like `"answered=80"` or `"accuracy=95"`.
    """
    from robustc.evaluation.flags import Thresholds
    from robustc_export.order import Order

    least = Thresholds(min_clean, min_robust)
    order = Order(run, target, trt, precision, full_range, max_drop, limit, data, suite, device, sure, bundle, least)
    from robustc_export.export import export_run

    return export_run(order)


@_checked
def predict(
    model: _Path,
    images: _Path | Image | ndarray | Sequence[_Path | Image | ndarray],
    *,
    top: int | None = None,
    sure: str | None = None,
    fallback: _Path | None = None,
    device: str = "auto",
) -> list[dict[str, Any]]:
    """Label files, folders, Pillow images or uint8 arrays (HWC), as a `Predictor` does."""
    from robustc.predictor import predict_files

    return predict_files(model, images, top, sure=sure, fallback=fallback, device=device)


@_checked
def compare(
    runs: Sequence[_Path | Module],
    *,
    plot: _Path = "comparison.png",
    out: _Path | None = None,
    data: Any = None,
    suite: str | None = None,
    eps: float | str | None = None,
    norm: str | None = None,
    limit: int | None = None,
    corruptions: bool = False,
    device: str = "auto",
    arch: str | None = None,
    mean: Any = None,
    std: Any = None,
    image_size: Any = None,
    fit: str | None = None,
    crop: float | None = None,
    classes: Any = None,
    channels: str | None = None,
    output: str | None = None,
) -> dict[str, Any]:
    """Several models side by side, and a plot of clean against robust accuracy.

    Runs bring their reports. Any other model that `evaluate` takes is measured as the first run was.
    With any argument from `data` to `corruptions`, every model is measured anew.
    The folder `out` gets the plot, comparison.json, and the reports of models that are not runs.
    """
    given = dict(locals())
    from robustc.pipeline.compare import compare_models
    from robustc.pipeline.options import read_options

    return compare_models(list(runs), plot, read_options(given))


def __getattr__(name: str) -> Any:
    if name != "Predictor":
        raise AttributeError(f"module 'robustc' has no attribute '{name}'")
    from robustc.predictor import Predictor

    return Predictor
