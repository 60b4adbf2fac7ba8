"""A second model under the same threats, so that a report can say where its own is better and where it is not."""

from dataclasses import replace

import numpy as np

from robustc.data.listing import Split
from robustc.evaluation.corrupted import in_other_light, under_corruptions
from robustc.evaluation.request import Request
from robustc.evaluation.suite import figures, run_suite, strongest_possible
from robustc.evaluation.teacher import is_ordinary
from robustc.models.adapt import with_its_own_pixels
from robustc.models.model import Model
from robustc.report.records import BaselineFigures, Report, mean_of


def on_its_own_terms(baseline: Model, images: Split, classes: list[str]) -> tuple[Model, Split]:
    """It reads the originals of another model's images in its own way."""
    present, labels = np.unique(images.labels, return_inverse=True)
    originals = Split(images.images if images.originals is None else images.originals, labels)
    return with_its_own_pixels(baseline, originals, [classes[label] for label in present])


def measure_baseline(model: Model, images: Split, report: Report, request: Request) -> BaselineFigures:
    own_attacks = tuple(attack for attack in request.attacks if not attack.transfers)
    model, request = strongest_possible(model, images, replace(request, attacks=own_attacks))
    evaluation = run_suite(model, images, request, "baseline: ")
    natural = model.card is not None and model.card.method == "natural"
    measured = BaselineFigures(
        **dict(figures(evaluation, request)),
        name=model.title,
        ordinary=natural or (request.patch is None and is_ordinary(evaluation)),
        light=in_other_light(model, images, "baseline: "),
        no_better_under=[],
    )
    if report.robust <= measured.robust:
        measured.no_better_under.append("patch" if request.patch else "attack")
    if ours := report.corruptions:
        theirs = measured.corruptions = under_corruptions(model, images, request.seed, "baseline: ")
        measured.corrupted = mean_of(theirs)
        measured.no_better_under += [name for name in ours if mean_of(ours, name) <= mean_of(theirs, name)]
    return measured
