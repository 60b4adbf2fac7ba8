"""How far a figure can be trusted. It is decided once, for gates, cards, pages and the terminal."""

from robustc.evaluation.checks import failing_attacks, other_findings
from robustc.evaluation.report import Verdict
from robustc.evaluation.request import BLACK_BOX, CUSTOM, Request
from robustc.evaluation.worst_case import Evaluation
from robustc.manifest import ThreatRecord


def verdict_on(evaluation: Evaluation, request: Request, trained: ThreatRecord | None, poor: list[str]) -> Verdict:
    """`poor` says how the model is no better than guessing, if it is not. No reason names a file."""
    doubts, repeats = failing_attacks(evaluation), evaluation.images.repeats
    if request.suite == CUSTOM and not all(attack.area for attack in request.attacks):
        doubts.append("Only the named attacks ran, and a stronger one may fool more. Quote a suite's figure instead.")
    if request.suite == BLACK_BOX:
        doubts.append("The model gives no gradients, and attacks without them cannot show that it is robust.")
    if repeats is not None and repeats.all():
        doubts.append("Every test image is a copy of a training image, so the figures are too high. Give new ones.")
    level = "doubtful" if doubts else "poor" if poor else "good"
    return Verdict(level=level, reasons=[*poor, *doubts, *other_findings(evaluation, trained)])
