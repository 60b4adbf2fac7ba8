"""Whether the figures can be trusted, and show a model fit to ship. Gates, cards, pages and the terminal read it."""

from collections.abc import Sequence

import numpy as np

from robustc.attacks.catalog import named_attack
from robustc.data.listing import Split
from robustc.evaluation.checks import failing_attacks, other_findings
from robustc.evaluation.request import Request
from robustc.evaluation.worst_case import Evaluation
from robustc.report.findings import level_of, weaknesses
from robustc.report.records import Report, Verdict
from robustc.suites import BLACK_BOX, CUSTOM

_FEWEST_IMAGES = 8


def verdict_on(evaluation: Evaluation, request: Request, poor: list[str], unfair: Sequence[str] = ()) -> Verdict:
    """`poor` says how the model is no better than guessing, if it is not. No reason names a file."""
    doubts, unfair = failing_attacks(evaluation), [*unfair, *_unfair(evaluation.images)]
    if request.suite == CUSTOM and not _is_a_whole_patch_attack(request):
        doubts.append("Only the named attacks ran, and a stronger one may fool more. Quote a suite's figure instead.")
    if request.suite == BLACK_BOX:
        doubts.append("The model gives no gradients, and attacks without them cannot show that it is robust.")
    level = "doubtful" if doubts or unfair else "poor" if poor else "good"
    return Verdict(level=level, reasons=[*poor, *doubts, *unfair, *other_findings(evaluation)], fair_sample=not unfair)


def add_weaknesses(report: Report) -> None:
    """Those that only the whole report shows."""
    assert report.verdict is not None
    found = weaknesses(report)
    report.verdict.level = level_of(report) or report.verdict.level
    report.verdict.reasons = [*found, *report.verdict.reasons]
    report.warnings += found


def _is_a_whole_patch_attack(request: Request) -> bool:
    """No suite covers that threat, so the attack stands for one, unless it was cut short."""
    usual = named_attack("patch")
    return all(each.area and each.steps >= usual.steps and each.rounds >= usual.rounds for each in request.attacks)


def _unfair(images: Split) -> list[str]:
    if images.repeats is not None and images.repeats.all():
        return ["Every test image is a copy of a training image, so the figures are too high. Give new ones."]
    if len(images) < _FEWEST_IMAGES:
        return [f"Fewer than {_FEWEST_IMAGES} distinct images are no fair test."]
    return ["Images of one class alone are no fair test."] * (len(np.unique(images.labels)) == 1)
