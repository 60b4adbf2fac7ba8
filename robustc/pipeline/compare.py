"""`robustc compare` with models that have no report yet. Each is measured as the first run was."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from robustc.data.listing import Source, Split
from robustc.errors import InputError
from robustc.evaluation.flags import read_threat
from robustc.files import check_writable, write_json
from robustc.kinds import RUN, kind_of
from robustc.models.stated import NOTHING
from robustc.pipeline.options import Options
from robustc.recipe.locate import Location, absolute, is_location
from robustc.report.compare import check_plot, compare_runs, open_reported
from robustc.report.records import Report
from robustc.runs import Run
from robustc.suites import SUITES


def compare_models(sources: Sequence[Any], plot: Location, options: Options) -> dict[str, Any]:
    """With `options.out`, the plot and the figures go into that folder."""
    if options.out is None:
        return _compared(sources, plot, options, None)
    folder = absolute(options.out)
    if folder.suffix.lower() in (".png", ".svg", ".pdf"):
        raise InputError(f"--out takes a folder. To name the plot, use --plot {options.out}")
    check_writable(folder, "Choose another --out.")
    result = _compared(sources, folder / Path(plot).expanduser(), replace(options, out=None), folder)
    write_json(folder / "comparison.json", result)
    return result


def _compared(sources: Sequence[Any], plot: Location, options: Options, folder: Path | None) -> dict[str, Any]:
    """`options` override how the first run was measured. With any of them, the runs are measured again too."""
    reported = [source for source in sources if kind_of(source) == RUN]
    others = [source for source in sources if kind_of(source) != RUN]
    anew = options.data is not None or options != Options(device=options.device, stated=options.stated)
    if not (others or anew):
        return compare_runs(reported, plot)
    check_plot(plot)
    runs, stated = [folder for folder in open_reported(reported)[0] if folder.started], options.stated
    if not runs and options.data is None:
        raise InputError("There is no run among these to say which test images to use. Give them with --data FOLDER.")
    options = _as_measured(runs[0], options) if runs else options
    read_threat(runs[0].manifest().threat if runs else options.usual_threat(), options.norm, options.eps)
    from robustc.models.images import list_images  # only measuring needs torch
    from robustc.open_model import open_model
    from robustc.pipeline.evaluate import evaluate_model, evaluate_source

    models = [open_model(source, stated, options.device) for source in others]
    listed = (
        _its_images(runs[0], options)
        if runs
        else list_images(options.data, options.limit, NOTHING.preprocessing, stated.classes)
    )
    own = replace(options, teacher="skip", stated=NOTHING)
    if anew or (runs and not runs[0].report_file.exists()):
        reported = [*(evaluate_source(run.path, own) for run in runs), *_loose(reported)]
    data = listed[0] if options.data is None else options.data
    for number, model in enumerate(models, 1):
        out = folder and folder / f"model-{number}"
        reported.append(evaluate_model(model, replace(own if model.card else options, data=data, out=out), listed))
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
    if report.data.split != "test":
        raise InputError(f"{run.path} was scored on held-out training images. Run 'robustc evaluate' on it first.")
    return replace(
        options,
        suite=options.suite or (report.suite if report.suite in SUITES else None),
        limit=options.limit or (report.images_given if options.data is None else None),
        corruptions=options.corruptions or report.corruptions is not None,
    )


def _its_images(run: Run, options: Options) -> tuple[str, Source]:
    """Those that it never trained on, even where its folder has no test/."""
    from robustc.models.images import images_for

    card = run.manifest()
    images, named = images_for(card, options.data, options.limit), card.classes != [*map(str, range(len(card.classes)))]
    return images.source, Source(card.classes, None, None, Split(images.scored.originals, images.scored.labels), named)
