"""`robustc bench train`: the same training step on the plain and on the tuned path, in turns.

Each path has a process of its own, so that neither shares the other's memory or allocator settings.
"""

import multiprocessing
import statistics
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch

from robustc.console import progress
from robustc.data.dataset import Dataset
from robustc.data.listing import Split
from robustc.hardware import cudnn_settings, describe, peak_memory, pick_device
from robustc.networks.build import specify
from robustc.pipeline.choices import with_values
from robustc.pipeline.job import explaining_out_of_memory, prepare
from robustc.recipe.load import LoadedRecipe
from robustc.recipe.schema import Recipe, Student
from robustc.speed.allocator import keeping_freed_memory
from robustc.speed.ceiling import ceiling_flops, flops_per_image
from robustc.train.loop import Trainer

_SECONDS_PER_TURN, _CLASSES = 1.0, 10
_trainer: Trainer  # in a worker
_settings = ExitStack()  # held until the worker ends


def bench_train(recipe: Recipe, teacher: Student | None, batch_size: int | None, rounds: int) -> dict[str, Any]:
    where = pick_device(recipe.train.device)
    recipe = with_values(recipe, {"train.batch_size": batch_size or (128 if where.type == "cuda" else 64)})
    recipes = {path: with_values(recipe, {"train.tuned": path == "tuned"}) for path in ("plain", "tuned")}
    rates: dict[str, list[float]] = {path: [] for path in recipes}
    with ExitStack() as stack, progress("Timing", 2 * rounds + 2) as advance:
        context = multiprocessing.get_context("spawn")
        workers = {path: stack.enter_context(ProcessPoolExecutor(1, context)) for path in recipes}
        for started in [workers[path].submit(_start, recipes[path], teacher) for path in recipes]:
            started.result()
            advance(1)
        for _ in range(rounds):
            for path, worker in workers.items():
                rates[path].append(worker.submit(_turn).result())
                advance(1)
        paths = {path: worker.submit(_summary, rates[path]).result() for path, worker in workers.items()}
        flops = workers["plain"].submit(_flops).result()
    for row in paths.values():
        row["share_of_ceiling"] = round(row["images_per_second"] * flops / 1e9 / row["ceiling_gflops"], 3)
    return {
        "device": describe(where),
        "student": recipe.student.arch,
        "width": recipe.student.width,
        "teacher": teacher and teacher.arch,
        "method": recipe.method.name,
        "attack_steps": recipe.attack.steps if recipe.method.uses_attack else 0,
        "image_size": recipe.data.image_size,
        "batch_size": recipe.train.batch_size,
        "rounds": rounds,
        "gflop_per_image": round(flops / 1e9, 3),
        **paths,
        "speedup": round(paths["tuned"]["images_per_second"] / paths["plain"]["images_per_second"], 2),
    }


def noise_trainer(recipe: Recipe, teacher: Student | None = None) -> Trainer:
    """A real trainer on random pixels, warmed up."""
    size = recipe.data.image_size or 32
    pixels = np.random.default_rng(0).integers(256, size=(4 * recipe.train.batch_size, size, size, 3), dtype=np.uint8)
    images = Split(pixels, np.arange(len(pixels)) % _CLASSES)
    job = prepare(
        LoadedRecipe("bench", recipe), Dataset([str(label) for label in range(_CLASSES)], images, images, images)
    )
    shape: dict[str, Any] = {"class_count": _CLASSES, "channels": 3, "image_size": size}
    spec = specify(teacher.arch, teacher, statistics=job.data.pixel_statistics(), **shape) if teacher else None
    with explaining_out_of_memory(job, "student"):
        trainer = job.trainer_for_timing(spec)
        trainer.speed_up()
        trainer.take_step()
    return trainer


def _start(recipe: Recipe, teacher: Student | None) -> None:
    global _trainer
    device = pick_device(recipe.train.device)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    _settings.enter_context(cudnn_settings(autotune=True, tf32=True))
    _settings.enter_context(keeping_freed_memory(recipe.train.tuned and device.type == "cpu"))
    _trainer = noise_trainer(recipe, teacher)


def _turn() -> float:
    return _trainer.batches.batch_size / _trainer.seconds_per_step(_SECONDS_PER_TURN)


def _flops() -> float:
    return flops_per_image(_trainer.take_step)


def _summary(rates: list[float]) -> dict[str, Any]:
    execution = _trainer.learner.execution
    return {
        "images_per_second": round(statistics.median(rates), 2),
        "slowest": round(min(rates), 2),
        "fastest": round(max(rates), 2),
        "precision": execution.precision,
        "captured": _trainer.captured,
        "peak_memory_bytes": peak_memory(execution.device),
        "ceiling_gflops": round(ceiling_flops(execution.device, execution.dtype) / 1e9, 1),
    }
