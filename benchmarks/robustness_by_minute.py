"""Robust accuracy against minutes of training: `cifar10_hour`, plain PGD-10 training, and ART's, on one network.

pip install adversarial-robustness-toolbox
python benchmarks/robustness_by_minute.py --plot by-minute.png

The three trainers are first timed in turns, for which the machine must be quiet. Each point is then a run of its own,
with as many steps as fit and the whole schedule squeezed into them. Repeat the command to go on after a stop.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from art.attacks.evasion import ProjectedGradientDescent
from art.defences.trainer import AdversarialTrainer
from art.estimators.classification import PyTorchClassifier

import robustc
from robustc.bench import noise_trainer
from robustc.data.batches import as_pixels
from robustc.data.listing import Split
from robustc.evaluation.request import read_request
from robustc.evaluation.suite import figures, run_suite
from robustc.files import read_json, write_json
from robustc.hardware import pick_device
from robustc.models.model import from_classifier
from robustc.networks.build import build
from robustc.networks.classifier import Classifier
from robustc.networks.store import load_student
from robustc.pipeline.job import Job, prepare
from robustc.recipe.load import load_recipe
from robustc.recipe.schema import Recipe
from robustc.report import plots
from robustc.runs import open_run
from robustc.speed.allocator import keeping_freed_memory
from robustc.train.optim import rate_factor

OURS, PLAIN, ART = "cifar10_hour", "PGD-10, plain PyTorch", "PGD-10, ART"
USUAL = ["attack={name: pgd, steps: 10}", "train={batch_size: 128, lr: 0.1, weight_decay: 5e-4, tuned: false}"]
ROUNDS, STEPS_PER_TURN = 5, 2


def by_art(model: Classifier, recipe: Recipe, images: Split, steps: int) -> Classifier:
    train, eps = recipe.train, recipe.threat.eps
    optimizer = torch.optim.SGD(model.parameters(), train.lr, train.momentum, weight_decay=train.weight_decay)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: rate_factor(train, step, steps))
    classifier = PyTorchClassifier(model, torch.nn.CrossEntropyLoss(), (3, 32, 32), 10, optimizer, clip_values=(0, 1))
    attack = ProjectedGradientDescent(
        classifier, eps=eps, eps_step=eps / 4, max_iter=10, num_random_init=1, batch_size=train.batch_size
    )
    rows = np.resize(np.random.permutation(len(images)), steps * train.batch_size)
    x, y = as_pixels(torch.tensor(images.images[rows])).numpy(), np.eye(10, dtype=np.float32)[images.labels[rows]]
    # ART fits each batch as an epoch of its own, so the schedule moves at every step.
    AdversarialTrainer(classifier, attack, ratio=1).fit(x, y, train.batch_size, nb_epochs=1, scheduler=schedule)
    return model


def seconds_per_step(jobs: dict[str, Job]) -> dict[str, float]:
    ours, plain = (noise_trainer(jobs[name].recipe) for name in (OURS, PLAIN))
    network = build(jobs[ART].spec)

    def art() -> float:
        started = time.perf_counter()
        by_art(network, jobs[ART].recipe, jobs[ART].data.train, STEPS_PER_TURN)
        return (time.perf_counter() - started) / STEPS_PER_TURN

    # The other two gain from our allocator setting here, which can only understate our lead.
    with keeping_freed_memory(pick_device().type == "cpu"):
        turns = [(ours.seconds_per_step(2), plain.seconds_per_step(2), art()) for _ in range(ROUNDS)]
    return dict(zip((OURS, PLAIN, ART), map(statistics.median, zip(*turns, strict=True)), strict=True))


def point(name: str, keys: list[str], job: Job, steps: int, options: argparse.Namespace) -> dict[str, Any]:
    if name == ART:
        torch.manual_seed(0)
        np.random.seed(0)
        model = by_art(build(job.spec), job.recipe, job.data.train, steps)
    else:
        length = ["train.epochs=1", f"train.epoch_steps={steps}", "evaluate.suite=none"]
        run = robustc.distill(OURS, [*keys, *length], options.out / f"{name}, {steps} steps", resume=True)["run"]
        model = load_student(open_run(run))
    request, images = read_request(job.new_manifest().threat, options.suite), job.data.test.first(options.limit)
    found = figures(run_suite(from_classifier(model, None, pick_device()), images, request, reuse=False), request)
    return {"clean": found.clean, "robust": found.robust, "trivial": found.trivial}


def remembered(file: Path, measure: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    if not file.exists():
        write_json(file, measure())
    return read_json(file, "Delete it to measure again.")


def draw(points: dict[str, list[dict[str, Any]]], options: argparse.Namespace) -> bytes:
    axes = plots.blank_axes("Minutes of training", "Robust accuracy at 8/255 (%)", (6.4, 3.6))
    for (name, each), colour in zip(points.items(), (plots.ROBUST, plots.CLEAN, plots.MUTED), strict=True):
        axes.plot(options.minutes, [row["robust"] for row in each], "o-", color=colour, label=name)
    axes.axhline(points[OURS][0]["trivial"], color=plots.MUTED, linestyle=":", label="Always guessing")
    axes.set(xlim=(0, None), ylim=(0, None), xticks=options.minutes)
    note = f"CIFAR-10, {options.suite} suite on {options.limit:,} test images"
    axes.set_title(note, fontsize=10, color=plots.MUTED, loc="left")
    axes.legend(frameon=False, ncols=2, loc="lower right")
    return plots.render(axes, "png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", default="cifar10", help="a local copy of CIFAR-10")
    parser.add_argument("--minutes", type=float, nargs="+", default=[1, 3, 6])
    parser.add_argument("--suite", default="screened")
    parser.add_argument("--limit", type=int, default=1000)
    parser.add_argument("--out", type=Path, default=Path("runs/by-minute"))
    parser.add_argument("--plot", type=Path, default=Path("by-minute.png"))
    options = parser.parse_args()
    keys = {name: [f"data.source={options.data}", *USUAL * (name != OURS)] for name in (OURS, PLAIN, ART)}
    jobs = {name: prepare(load_recipe(OURS, keys[name])) for name in (OURS, PLAIN)}
    jobs[ART] = jobs[PLAIN]
    points: dict[str, list[dict[str, Any]]] = {name: [] for name in jobs}
    times = remembered(options.out / "step-seconds.json", partial(seconds_per_step, jobs))
    print("| Trainer | Minutes | Steps | Clean | Robust |\n|---|---|---|---|---|", flush=True)
    for minutes in options.minutes:
        for name, job in jobs.items():
            steps = max(round(60 * minutes / times[name]), 1)
            file = options.out / f"{name}, {steps} steps, {options.suite} on {options.limit}.json"
            points[name].append(row := remembered(file, partial(point, name, keys[name], job, steps, options)))
            print(f"| {name} | {minutes:g} | {steps} | {row['clean']} | {row['robust']} |", flush=True)
    options.plot.write_bytes(draw(points, options))


if __name__ == "__main__":
    main()
