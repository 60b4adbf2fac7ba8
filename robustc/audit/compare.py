"""`robustc compare` with models that have no report yet. Each is measured as the first run was."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from robustc.attacks.catalog import SUITES
from robustc.audit.evaluate import listed_source, measure_foreign
from robustc.audit.hints import Hints
from robustc.audit.opening import EXPORT, RUN, kind_of, open_model
from robustc.data import in_memory
from robustc.data.splits import Source, Split
from robustc.errors import InputError
from robustc.evaluation.compare import check_plot, compare_runs, open_reported
from robustc.evaluation.evaluate import evaluate_run, images_for
from robustc.evaluation.options import Location, Options, is_location
from robustc.evaluation.report import Report
from robustc.hardware import pick_device
from robustc.recipe.locate import absolute
from robustc.runs import Run, split_of
from robustc_export.evaluate_file import evaluate_file


def compare_any(models: Sequence[Any], plot: Location, options: Options, hints: Hints) -> dict[str, Any]:
    """`options` override how the first run was measured. With any of them, the runs are measured again too."""
    reported = [model for model in models if kind_of(model) == RUN]
    others = [model for model in models if kind_of(model) != RUN]
    anew = options.data is not None or options != Options(device=options.device)
    if not (others or anew):
        return compare_runs(reported, plot)
    check_plot(plot)
    runs = [folder for folder in open_reported(reported)[0] if folder.started]
    if not runs and options.data is None:
        raise InputError("There is no run among these to say which test images to use. Give them with --data FOLDER.")
    adapters = [
        None if kind_of(model) == EXPORT else open_model(model, hints, pick_device(options.device)) for model in others
    ]
    options = replace(_as_measured(runs[0], options) if runs else options, hints=hints.words)
    name, source = _images(runs[0] if runs else None, options, hints)
    if anew or (runs and not runs[0].report_file.exists()):
        lightly = replace(options, teacher="skip", hints=())
        reported = [*(Report(**evaluate_run(run.path, lightly)) for run in runs), *_loose(reported)]
    for model, adapter in zip(others, adapters, strict=True):
        if adapter is None:
            reported.append(
                Report(**evaluate_file(absolute(model), replace(options, data=options.data or name, hints=())))
            )
        else:
            reported.append(measure_foreign(adapter, name, source, replace(options, data=options.data or name)))
    return compare_runs(reported, plot, same_images=not _loose(reported))


def _loose(reported: Sequence[Any]) -> list[Any]:
    """The folders that hold only a report, which cannot be measured again."""
    return [each for each in reported if is_location(each) and Run(absolute(each)).holds_only_a_report]


def _as_measured(run: Run, options: Options) -> Options:
    threat = run.manifest().threat
    if options.norm is None:
        options = replace(options, norm=threat.norm, eps=threat.eps if options.eps is None else options.eps)
    if not run.report_file.exists():
        return options
    report = Report.read(run.report_file)
    if split_of(report.as_dict()) != "test":
        raise InputError(f"{run.path} was scored on held-out training images. Run 'robustc evaluate' on it first.")
    return replace(
        options,
        suite=options.suite or (report.suite if report.suite in SUITES else "standard"),
        limit=options.limit or (report.distinct_images + (report.duplicates or 0) if options.data is None else None),
        corruptions=options.corruptions or report.corruptions is not None,
    )


def _images(run: Run | None, options: Options, hints: Hints) -> tuple[str, Source]:
    """A run's are those that it never trained on, even where its folder has no test/."""
    if run is None:
        if is_location(options.data):
            return listed_source(options.data, hints)
        return in_memory.NAME, in_memory.read_in_memory(options.data, options.limit)
    card = run.manifest()
    name, images, _ = images_for(card, options.data, options.limit)
    images = images.without_repeats()
    named = card.classes != [str(label) for label in range(len(card.classes))]
    return name, Source(card.classes, None, None, Split(images.originals, images.labels), named)
