"""report.html: one page that needs no other file and no network."""

import base64
from pathlib import Path
from typing import Any

import jinja2

from robustc.console import budget, compact, percent
from robustc.report import plots, summary
from robustc.report.export_table import read_export_table
from robustc.report.records import Report, mean_of
from robustc.runs import Run
from robustc.suites import CORRUPTION_TITLES, LIGHT_TITLES, PUBLISHED_CORRUPTIONS, SHOWN_SEVERITY

_MOST_CLASSES_IN_A_MATRIX, _MOST_CLASS_ROWS, _MOST_CONFUSIONS = 20, 25, 10


def render_page(report: Report, run: Run | None) -> str:
    """`run`, if there is one, holds the training curves and the export table."""
    diagnostics, epochs = report.diagnostics, run.metrics() if run else []
    figures = {"reliability": plots.reliability(diagnostics.calibration)}
    if diagnostics.budget_curve:
        figures["budget"] = plots.accuracy_by_budget(report, diagnostics.budget_curve)
    if epochs:
        figures |= {"accuracy": plots.accuracy_by_epoch(epochs, report.best_epoch), "loss": plots.loss_by_epoch(epochs)}

    return template("report.html").render(
        report=report,
        summary=summary,
        budget=budget,
        corruptions=CORRUPTION_TITLES,
        published=PUBLISHED_CORRUPTIONS,
        lights=LIGHT_TITLES,
        shown_severity=SHOWN_SEVERITY,
        mean_of=mean_of,
        title=report.name if report.origin else Path(report.model).name,
        plots={name: data_uri(plots.render(axes), "image/svg+xml") for name, axes in figures.items()},
        pictures=report.pictures,
        chosen=run.manifest().chosen if run else {},
        weakest=sorted(diagnostics.per_class, key=lambda row: row.robust)[:_MOST_CLASS_ROWS],
        confusion={name: _confusion(pairs, diagnostics.classes) for name, pairs in diagnostics.confusion.items()},
        export=read_export_table(run, say_why_not=True),
    )


def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("robustc.report", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": percent, "compact": compact}
    return environment.get_template(name)


def data_uri(content: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _confusion(pairs: list[list[int]], classes: list[str]) -> dict[str, Any]:
    """A matrix or, when there are too many classes to read one, the commonest mistakes."""
    if len(classes) > _MOST_CLASSES_IN_A_MATRIX:
        mistakes = sorted((pair for pair in pairs if pair[0] != pair[1]), key=lambda pair: -pair[2])[:_MOST_CONFUSIONS]
        return {"mistakes": [(classes[true], classes[said], count) for true, said, count in mistakes]}
    matrix = [[0] * len(classes) for _ in classes]
    for true, said, count in pairs:
        matrix[true][said] = count
    return {"matrix": list(zip(classes, matrix, strict=True))}
