"""The one evaluation: a Model and its images in, a Report out. Every safeguard here holds for every kind of model."""

from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version

from robustc.accuracy import share
from robustc.data.eval_set import EvalSet
from robustc.data.findings import WORTH_A_WARNING
from robustc.data.listing import Split
from robustc.evaluation.baseline import measure_baseline, on_its_own_terms
from robustc.evaluation.corrupted import in_other_light, under_corruptions
from robustc.evaluation.diagnostics import diagnose
from robustc.evaluation.not_sure import measure_abstention, measure_fallback, measure_strangers
from robustc.evaluation.pictures import pictures
from robustc.evaluation.request import Request
from robustc.evaluation.suite import figures, run_suite, strongest_possible
from robustc.evaluation.teacher import is_slow, measure_teacher
from robustc.evaluation.trivial import advise
from robustc.evaluation.verdict import add_weaknesses, verdict_on
from robustc.evaluation.worst_case import Evaluation
from robustc.files import content_key
from robustc.hardware import describe
from robustc.manifest import FORMAT
from robustc.models.model import Model
from robustc.report.records import Report, ScoredData, WithDuplicates, mean_of
from robustc.suites import CUSTOM


def evaluate(
    model: Model,
    images: EvalSet,
    request: Request,
    baseline: Model | None = None,
    teacher: Model | None = None,
    strangers: Split | None = None,
    fallback: tuple[Model, Split] | None = None,
) -> Report:
    """The last two are for a model that has a threshold. The `fallback` comes with the images as it reads them."""
    scored = images.scored
    other = baseline and on_its_own_terms(baseline, scored, model.classes)  # it may be refused, so before any attack
    model, request = strongest_possible(model, scored, request)
    evaluation = run_suite(model, scored, request)
    advice = advise(evaluation, request)
    verdict = verdict_on(evaluation, request, advice.warnings, images.unfair)
    originals = None if scored.files is None else content_key(sorted(scored.signatures["key"].tolist()))
    report = Report(
        **dict(figures(evaluation, request)),
        format=FORMAT,
        name=model.card.name if model.card else model.title,
        method=model.card.method if model.card else "unknown",
        model=model.name,
        weights_sha256=model.card.weights_sha256 if model.card else model.origin and model.origin.sha256,
        data=ScoredData(source=images.source, fingerprint=scored.fingerprint, originals=originals, split=images.split),
        beats_trivial_at=advice.eps,
        verdict=verdict,
        warnings=[*_black_box(model), *model.warnings, *verdict.reasons, *images.warnings],
        light=in_other_light(model, scored),
        diagnostics=diagnose(evaluation, request),
        device=describe(model.device),
        robustc=version("robustc"),
        measured_at=datetime.now(UTC).isoformat(timespec="seconds"),
    )
    _describe(report, model, request)
    _count_copies(report, images, evaluation, request)
    report.abstention = None
    if model.threshold is not None:
        report.abstention = measure_abstention(evaluation, request, model.threshold)
        if strangers:
            found = report.abstention.strangers = measure_strangers(evaluation, strangers, request, model.threshold)
            report.abstention.strangers_answered = found.answered
        if fallback:
            report.with_fallback = measure_fallback(evaluation, *fallback, request, model.threshold)
    if request.corruptions:
        report.corruptions = under_corruptions(model, scored, request.seed)
        report.corrupted = mean_of(report.corruptions)
    if other:
        report.baseline = measure_baseline(*other, report, request)
    if teacher:
        report.teacher = measure_teacher(teacher, evaluation, request)
        teacher = None if request.teacher != "same" and is_slow(teacher) else teacher
    add_weaknesses(report)
    report.pictures = pictures(evaluation, teacher, request)
    return report


def _describe(report: Report, model: Model, request: Request) -> None:
    """A key that is not set here is left out of report.json."""
    if model.size:
        report.student = model.size
    if model.run:
        report.teacher, report.best_epoch = None, model.run.manifest().best_epoch
    if model.origin:
        report.origin, report.assumed = model.origin, model.assumed
    if model.runtime:
        report.runtime, report.gradients = model.runtime, model.gradients_from
    if request.before_resize:
        report.before_resize = True
    if request.patch:
        report.patch_size = request.patch.area


def _count_copies(report: Report, images: EvalSet, scored: Evaluation, request: Request) -> None:
    """Where there are many, the report also says what counting them would have claimed."""
    count = len(images.given)
    if images.given.repeats is not None:
        report.duplicates = int(images.given.repeats.sum())
    if repeated := int(images.repeated.sum()):
        report.repeated = repeated
    if repeated > WORTH_A_WARNING * count:
        report.warnings.append(f"{repeated:,} of {count:,} test images repeat others, and are left out of the figures.")
    if len(images.left_out) > WORTH_A_WARNING * count:
        copies = run_suite(scored.model, images.left_out, replace(request, suite=CUSTOM), "copies: ")
        report.with_duplicates = WithDuplicates(
            images=count,
            clean=share(scored.correct.sum() + copies.correct.sum(), count),
            robust=share(scored.robust.sum() + copies.robust.sum(), count),
        )


def _black_box(model: Model) -> list[str]:
    return [
        f"Only black-box attacks ran, because {model.why_no_gradients}. They are far weaker than gradient attacks, so "
        "this figure is no evidence that the model is robust. Give it as a checkpoint, or as a float ONNX file."
    ] * (model.gradients is None)
