"""report.html: one page that needs no other file and no network."""

import base64
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from robustc.console import budget, compact, percent
from robustc.report import classes, findings, plots, summary
from robustc.report.export_table import read_export_table
from robustc.report.records import ENOUGH_IMAGES, Report, mean_of
from robustc.runs import Run
from robustc.suites import BLACK_BOX, CORRUPTION_TITLES, LIGHT_TITLES, PUBLISHED_CORRUPTIONS, SHOWN_SEVERITY


def render_page(report: Report, run: Run | None) -> str:
    """`run`, if there is one, holds the training curves and the export table."""
    diagnostics, epochs = report.diagnostics, run.metrics() if run else []
    calibration = {key: part for key, part in diagnostics.calibration.items() if part and part.images >= ENOUGH_IMAGES}
    figures = {"reliability": plots.reliability(calibration)} if calibration else {}
    if diagnostics.budget_curve and diagnostics.budget_curve.images >= ENOUGH_IMAGES:
        figures["budget"] = plots.accuracy_by_budget(report, diagnostics.budget_curve)
    if report.abstention and report.images >= ENOUGH_IMAGES:
        figures["abstention"] = plots.accuracy_by_share_answered(report.abstention)
    if epochs:
        figures |= {"accuracy": plots.accuracy_by_epoch(epochs, report.best_epoch), "loss": plots.loss_by_epoch(epochs)}

    return template("report.html").render(
        report=report,
        classes=classes,
        published=PUBLISHED_CORRUPTIONS,
        shown_severity=SHOWN_SEVERITY,
        title=report.name if report.origin else Path(report.model).name,
        plots={name: data_uri(plots.render(axes), "image/svg+xml") for name, axes in figures.items()},
        pictures=report.pictures,
        chosen=run.manifest().chosen if run else {},
        calibration=calibration,
        enough_images=ENOUGH_IMAGES,
        black_box=BLACK_BOX,
        export=read_export_table(run, say_why_not=True),
    )


@cache
def template(name: str, **options: Any) -> jinja2.Template:
    loader, html = jinja2.PackageLoader("robustc.report", "."), name.endswith(".html")
    environment = jinja2.Environment(loader=loader, autoescape=html, trim_blocks=True, lstrip_blocks=True, **options)
    environment.filters |= {"percent": percent, "compact": compact}
    environment.globals |= {"summary": summary, "findings": findings, "budget": budget, "mean_of": mean_of}
    environment.globals |= {"corruptions": CORRUPTION_TITLES, "lights": LIGHT_TITLES}
    return environment.get_template(name)


def data_uri(content: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
