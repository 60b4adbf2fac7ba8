"""`robustc compare`: several runs' reports side by side, with a word on whether they can be compared."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from robustc.console import percent
from robustc.errors import InputError, some_of
from robustc.files import check_writable, write_bytes
from robustc.recipe.locate import Location, absolute
from robustc.report.records import Report
from robustc.report.seeds import group_by_seed
from robustc.report.summary import threat_name
from robustc.runs import Run, open_run

_FIGURES = ("suite", "norm", "eps", "images", "clean", "robust", "clean_interval", "robust_interval", "warnings")
_MUST_AGREE: dict[str, Callable[[dict[str, Any]], str]] = {
    "images": lambda row: f"{_images(row)} of {Path(row['data']['source']).name} [{row['data']['fingerprint'][:6]}]",
    "budgets": lambda row: row["threat"],
    "suites": lambda row: f"{row['suite']} ({', '.join(row['attacks'])})",
}


def compare_runs(
    models: Sequence[Location | Report], plot: Location, may_be_empty: bool = False, same_images: bool = False
) -> dict[str, Any]:
    """`same_images` is for reports that were made on one set of images, which their models read differently."""
    if not models or isinstance(models, str):
        raise InputError("Give a list of run folders to compare.")
    plot_file, kind = check_plot(plot)
    folders, warnings = open_reported([model for model in models if not isinstance(model, Report)])
    if unscored := [str(run.path) for run in folders if not run.report_file.exists()]:
        warnings.append(f"Left out for want of a report: {some_of(unscored)}. Write one with 'robustc evaluate RUN'.")
    reports = [_report_of(folder) for folder in folders if folder.report_file.exists()]
    reports += [(Run(Path(model.model)), model) for model in models if isinstance(model, Report)]
    if not reports and may_be_empty:
        return {"runs": [], "groups": [], "comparable": False, "warnings": warnings, "plot": None}
    if not reports:
        raise InputError(f"There is nothing to compare. {warnings[-1]}")
    runs = [run for run, _ in reports]
    # Each is named by as much of its path as tells it from the others.
    above = [run.path.parent for run in runs if run.started]
    root = os.path.commonpath(above) if len({folder.drive for folder in above}) == 1 else None
    rows = [_row(run, report, root) for run, report in reports]

    differences = {what: text for what, describe in _MUST_AGREE.items() if (text := _difference(rows, what, describe))}
    if same_images and len({row["images"] for row in rows}) == 1:
        differences.pop("images", None)
    first, groups = rows[0], group_by_seed(runs, rows)
    points, bars = (_means(groups), "mean and spread of seeds") if len(groups) < len(rows) else (rows, "95% intervals")
    note = f"{first['threat']}, {first['suite']} suite, {_images(first)}, {bars}"
    note += f"\nAlways giving the commonest class gets {percent(first['trivial'])}"
    if differences:
        note = f"Not comparable: measured with different {' and '.join(differences)}"
    from robustc.report import plots  # matplotlib would slow every refusal

    write_bytes(plot_file, plots.render(plots.clean_against_robust(points, note), kind))
    warnings += [*differences.values(), *(f"{row['run']}: {warning}" for row in rows for warning in row["warnings"])]
    return {"runs": rows, "groups": groups, "comparable": not differences, "warnings": warnings, "plot": str(plot_file)}


def check_plot(plot: Location) -> tuple[Path, str]:
    file = absolute(plot)
    if (kind := file.suffix.lower().removeprefix(".")) not in ("png", "svg", "pdf"):
        raise InputError(f"The plot {plot} must end in .png, .svg or .pdf.")
    check_writable(file.parent, "Choose another --plot.")
    return file, kind


def _images(row: dict[str, Any]) -> str:
    return f"{row['images']:,} {'held-out' if row['data'].get('split') == 'val' else 'test'} images"


def open_reported(paths: Sequence[Location]) -> tuple[list[Run], list[str]]:
    """The runs, a sweep's included, and a warning for each of a sweep's that is left out."""
    runs: dict[Path, Run] = {}
    warnings = []
    for path in paths:
        inside = [Run(file.parent) for file in sorted(absolute(path).glob("*/seed-*/manifest.json"))]
        finished = []
        for run in (run for run in inside if run.is_run):
            if (status := run.manifest().status) == "finished":
                finished.append(run)
            else:
                warnings.append(f"{run.path} is left out: its status is {status}.")
        given = Run(absolute(path))
        runs |= {run.path: run for run in finished or [given if given.holds_only_a_report else open_run(path)]}
    return list(runs.values()), warnings


def _means(groups: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """As the plot takes runs."""

    def interval(group: dict[str, Any], key: str) -> list[float]:
        return [group[key] + side * (group[f"{key}_sd"] or 0) for side in (-1, 1)]

    return [
        group | {"run": group["name"]} | {f"{key}_interval": interval(group, key) for key in ("clean", "robust")}
        for group in groups
    ]


def _report_of(folder: Run) -> tuple[Run, Report]:
    report = Report.read(folder.report_file)
    if folder.started and (report.weights_sha256 != folder.manifest().weights_sha256 or report.student is None):
        raise InputError(f"{folder.report_file} is about other weights. {Report.cure}")
    return folder, report


def _row(run: Run, report: Report, root: str | None) -> dict[str, Any]:
    document, manifest = report.as_dict(), run.manifest() if run.started else None
    name = report.origin.name if report.origin else Path(report.model).name
    seconds = manifest and manifest.training_seconds
    return {
        "run": (run.path.relative_to(root) if root else run.path).as_posix() if manifest else name,
        "path": str(run.path),
        "method": report.method,
        **(document.get("student") or {"arch": "exported", "width": None, "parameters": None, "macs": None}),
        **{key: document[key] for key in (*_FIGURES, "data")},
        "threat": threat_name(report),
        "trivial": report.trivial,
        "corrupted": report.corrupted,
        "attacks": report.requested_attacks,
        "training_seconds": seconds,
        "seconds_per_epoch": manifest and round((seconds or 0) / (manifest.epochs or 1), 2),
    }


def _difference(rows: list[dict[str, Any]], what: str, describe: Callable[[dict[str, Any]], str]) -> str | None:
    # The same images may lie under two names.
    values = {row["data"]["fingerprint"] if what == "images" else describe(row) for row in rows}
    originals = {row["data"].get("originals") for row in rows} if what == "images" else {None}
    if len(values) == 1 or (len(originals) == 1 and None not in originals):
        return None
    each = "; ".join(f"{row['run']}: {describe(row)}" for row in rows)
    return f"The runs were measured with different {what}, so their figures do not compare. {each}."
