"""From a finished evaluation to its report."""

from datetime import UTC, datetime
from importlib.metadata import version
from typing import Protocol

from robustc.data.splits import Split
from robustc.evaluation.baseline import Contender, measure_baseline
from robustc.evaluation.corrupted import in_other_light, mean_of, under_corruptions
from robustc.evaluation.diagnostics import diagnose
from robustc.evaluation.report import Report, ScoredData
from robustc.evaluation.request import Request
from robustc.evaluation.suite import figures
from robustc.evaluation.trivial import advise
from robustc.evaluation.verdict import verdict_on
from robustc.evaluation.worst_case import Evaluation
from robustc.files import content_key
from robustc.hardware import describe
from robustc.manifest import FORMAT, ModelCard


class Described(Protocol):
    """A ModelCard, or as much as is known of a model that robustc did not train."""

    name: str
    method: str
    classes: list[str]
    weights_sha256: str | None


def build_report(
    evaluation: Evaluation,
    request: Request,
    card: Described,
    model: str,
    source: str,
    given: Split,
    baseline: Contender | None = None,
) -> Report:
    """`given` are the test images before any copies of training images were left out."""
    trained = card.threat if isinstance(card, ModelCard) else None
    advice, images = advise(evaluation, request, ours=trained is not None), evaluation.images
    verdict = verdict_on(evaluation, request, trained, advice.warnings)
    report = Report(
        **dict(figures(evaluation, request)),
        format=FORMAT,
        name=card.name,
        method=card.method,
        model=model,
        weights_sha256=card.weights_sha256,
        data=ScoredData(source=source, fingerprint=images.fingerprint, originals=originals_key(images)),
        beats_trivial_at=advice.eps,
        verdict=verdict,
        warnings=list(verdict.reasons),
        light=in_other_light(evaluation.model, images),
        diagnostics=diagnose(evaluation, card.classes),
        device=describe(evaluation.model.device),
        robustc=version("robustc"),
        measured_at=datetime.now(UTC).isoformat(timespec="seconds"),
    )
    if given.repeats is not None:
        report.duplicates = int(given.repeats.sum())
    if request.before_resize:
        report.before_resize = True
    if request.patch:
        report.patch_size = request.patch.area
    if request.corruptions:
        report.corruptions = under_corruptions(evaluation.model, images, request.seed)
        report.corrupted = mean_of(report.corruptions)
    if baseline:
        report.baseline = measure_baseline(baseline, report, request)
    return report


def originals_key(images: Split) -> str | None:
    return None if images.files is None else content_key(sorted(images.signatures["key"].tolist()))
