"""`robustc evaluate`: for a run, an exported file, or anyone's model."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from robustc.attacks.corruptions import LARGEST_THUMBNAIL
from robustc.audit.adapter import Adapter, Ready
from robustc.audit.hints import Hints
from robustc.audit.opening import EXPORT, OTHER, RUN, kind_of, open_model
from robustc.audit.surrogate import with_surrogate
from robustc.data import in_memory
from robustc.data.decode import Unreadable, signed
from robustc.data.findings import about_test_images
from robustc.data.kinds import is_published, read_source
from robustc.data.seen import with_repeats
from robustc.data.splits import Source, Split
from robustc.errors import InputError
from robustc.evaluation.evaluate import evaluate_run, report_folder
from robustc.evaluation.measure import build_report
from robustc.evaluation.options import Options, is_location
from robustc.evaluation.pictures import pictures
from robustc.evaluation.report import Report
from robustc.evaluation.request import CUSTOM
from robustc.evaluation.save import save_report, why_not_its_headline
from robustc.evaluation.suite import measuring, run_suite
from robustc.hardware import pick_device
from robustc.manifest import RULES, ThreatRecord
from robustc.norms import DEFAULT_NORM, norm_of
from robustc.recipe.locate import absolute, find_source
from robustc.recipe.schema import Data, norm_name
from robustc_export.evaluate_file import evaluate_file

REPORTS = Path("reports")
_MOST_IMAGES_SEARCHED = 200_000  # ImageNet would take hours to read
_FOR_PHOTOS = {"linf": 4 / 255, "l2": 3.0}  # the budgets that ImageNet results are quoted at


@dataclass
class _Described:
    name: str
    classes: list[str]
    weights_sha256: str | None
    method: str = "unknown"


def evaluate_any(
    model: Any, options: Options, hints: Hints, source: Any = None, baseline: Any = None
) -> dict[str, Any]:
    """`hints` are for the model or, if that is robustc's own, for the baseline or the source of transfer attacks."""
    kind, device, options = kind_of(model), pick_device(options.device), replace(options, transfer_from=source)
    others = Hints() if kind == OTHER else hints
    from_elsewhere = source is not None and kind_of(source) != RUN
    if others.words and baseline is None and not from_elsewhere:
        raise InputError(f"{hints.words[0]} describes a model that robustc did not train. Leave it out.")
    if from_elsewhere or (source is not None and kind == OTHER):
        options = replace(options, transfer_from=open_model(source, others, device))
    if baseline is not None:
        options = replace(options, baseline=open_model(baseline, others, device))
    options = replace(options, hints=hints.words)
    if kind == RUN:
        return evaluate_run(model, options)
    if kind == EXPORT:
        return evaluate_file(absolute(model), options)
    if options.data is None:
        raise InputError("Only robustc's own models know their test images. Give them with --data FOLDER.")
    options.request(usual_threat(options, LARGEST_THUMBNAIL))  # refuse bad options before a download
    name, images = listed_source(options.data, hints) if is_location(options.data) else (in_memory.NAME, None)
    adapter = open_model(model, hints, device, options.batch_size)
    return measure_foreign(adapter, name, images or _given(adapter, options), options).as_dict()


def measure_foreign(adapter: Adapter, name: str, source: Source, options: Options) -> Report:
    """Write its report. The `page` is among its extra keys."""
    foreign, images = adapter.foreign, source.test or source.val or source.train
    assert images is not None
    if options.before_resize and foreign.preprocessing.oblong:
        raise InputError("--before-resize needs a model whose input is square. Leave it out.")
    destination = report_folder(options.out or _usual_folder(adapter), None)
    with measuring(adapter.device):
        ready = adapter.reading_for_itself(
            images.sample(options.limit), source.classes, source.named, name != in_memory.NAME
        )
        given = ready.images if images is source.train else _with_copies_marked(ready, source.train, name)
        ready = ready._replace(images=given.without_repeats())
        request = options.request(foreign.threat or usual_threat(options, ready.reading.size), ready.reading)
        model, warnings = ready.model, [*ready.warnings, *source.warnings]
        if isinstance(options.transfer_from, Adapter):
            model = model.with_source(options.transfer_from.on_the_same_pixels(ready.images, ready.classes))
        if ready.why_no_gradients:
            if model.victim.source is None and request.suite != CUSTOM:
                model = with_surrogate(model, ready.images)
            request = request.without_gradients(ready.why_no_gradients, can_transfer=model.victim.source is not None)
            warnings.append(_black_box_warning(ready))
        baseline = options.baseline.on_its_own_terms(ready.images, ready.classes) if options.baseline else None
        evaluation = run_suite(model, ready.images, request)
        described = _Described(foreign.origin.name, ready.classes, foreign.origin.sha256)
        report = build_report(evaluation, request, described, foreign.name, name, given, baseline)
        shown = pictures(evaluation, None, ready.classes, request)
    report.student, report.origin, report.assumed = model.size, foreign.origin, ready.assumed
    if foreign.runtime:
        report.runtime, report.gradients = foreign.runtime, None if ready.why_no_gradients else "its graph in PyTorch"
    report.warnings = [*warnings, *report.warnings, *about_test_images(given, ready.classes, whole=False)]
    options.conclude(report, repeatable=not foreign.in_memory)
    aside = None if options.out else why_not_its_headline(report, destination)
    return report.model_copy(update={"page": save_report(report, shown, destination, None, aside)["page"]})


def _with_copies_marked(ready: Ready, train: Split | None, name: str) -> Split:
    """The model is taken to have learned the source's own training images."""
    if train is not None and len(train) <= _MOST_IMAGES_SEARCHED and not is_published(name):
        with suppress(Unreadable):  # the report then says that it does not know
            return with_repeats(ready.images, signed(train, ready.reading).signatures, ready.reading)
    return ready.images


def usual_threat(options: Options, size: int) -> ThreatRecord:
    try:
        norm = norm_name(options.norm or DEFAULT_NORM)
    except ValueError as error:
        raise InputError(f"--norm: {error}") from None
    return ThreatRecord(norm=norm, eps=norm_of(norm).default_eps if size <= LARGEST_THUMBNAIL else _FOR_PHOTOS[norm])


def listed_source(data: Any, hints: Hints) -> tuple[str, Source]:
    name = find_source(data)
    return name, read_source(Data(source=name), RULES, hints.classes or (), test_only=True)


def _given(adapter: Adapter, options: Options) -> Source:
    known = adapter.hints if adapter.hints.mean else adapter.foreign.preprocessing
    statistics = (known.mean, known.std) if known.mean and known.std else None
    return in_memory.read_in_memory(options.data, options.limit, statistics)


def _usual_folder(adapter: Adapter) -> Path:
    path = Path(adapter.name)
    if path.is_absolute():
        return path.with_name(f"{path.name}.report")
    return REPORTS / re.sub(r"[^\w.-]+", "-", adapter.name)


def _black_box_warning(ready: Ready) -> str:
    return (
        f"Only black-box attacks ran, because {ready.why_no_gradients}. They are far weaker than gradient attacks, so "
        "this figure is no evidence that the model is robust. Give it as a checkpoint, or as a float ONNX file."
    )
