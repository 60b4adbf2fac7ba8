"""A second model under the same threats, so that a report can say where its own is better and where it is not."""

from dataclasses import replace
from typing import NamedTuple, Protocol

from robustc.attacks.corruptions import CORRUPTIONS
from robustc.data.images import Reading
from robustc.data.splits import Split
from robustc.evaluation.corrupted import in_other_light, mean_of, under_corruptions
from robustc.evaluation.eval_model import EvalModel
from robustc.evaluation.report import BaselineFigures, Report
from robustc.evaluation.request import Request
from robustc.evaluation.suite import figures, run_suite
from robustc.evaluation.teacher import is_ordinary


class Contender(NamedTuple):
    """A model with the test images as it reads and numbers them."""

    name: str
    model: EvalModel
    images: Split
    reading: Reading
    ordinary: bool = False  # known to have been trained without attacks


class OtherModel(Protocol):
    """A model of any kind, to be set beside one whose `images` are decoded and whose `classes` they are numbered by."""

    @property
    def name(self) -> str: ...

    def on_its_own_terms(self, images: Split, classes: list[str]) -> Contender:
        """It reads the originals of the images in its own way."""

    def on_the_same_pixels(self, images: Split, classes: list[str]) -> EvalModel:
        """It takes those pixels, and gives a logit for each of those classes."""


def measure_baseline(other: Contender, report: Report, request: Request) -> BaselineFigures:
    own_attacks = tuple(attack for attack in request.attacks if not attack.transfers)
    request = replace(request, attacks=own_attacks, before_resize=request.before_resize and other.reading)
    if other.model.victim.guide is None:
        request = request.without_gradients("it is the baseline, and cannot be differentiated")
    evaluation = run_suite(other.model, other.images, request, "baseline: ")
    measured = BaselineFigures(
        **dict(figures(evaluation, request)),
        name=other.name,
        ordinary=other.ordinary or (request.patch is None and is_ordinary(evaluation)),
        light=in_other_light(other.model, other.images, "baseline: "),
        no_better_under=[],
    )
    if report.robust <= measured.robust:
        measured.no_better_under.append("patch" if request.patch else "attack")
    if report.corruptions:
        theirs = measured.corruptions = under_corruptions(other.model, other.images, request.seed, "baseline: ")
        measured.corrupted = mean_of(theirs)
        measured.no_better_under += [
            name for name in CORRUPTIONS if mean_of(report.corruptions, name) <= mean_of(theirs, name)
        ]
    return measured
