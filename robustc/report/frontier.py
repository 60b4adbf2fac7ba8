"""frontier.html: what each budget costs, what it looks like, and which run to export."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from robustc.console import budget, eps_text, percent
from robustc.files import write_text
from robustc.report import plots
from robustc.report.page import data_uri, template
from robustc.report.records import Report
from robustc.runs import Run
from robustc.windows import command_line

_POINTS_WORTH_PAYING = 5


def write_frontier(runs: Sequence[Run], photos: Sequence[str], folder: Path) -> dict[str, Any]:
    """`runs` are evaluated, and in rising order of budget. `photos` show an attack on each."""
    reports, page = [Report.read(run.report_file) for run in runs], folder / "frontier.html"
    best, reason = recommend(reports)
    chosen = None if best is None else str(runs[best].path)
    warnings = [f"At {eps_text(each.norm, each.eps)}: {text}" for each in reports for text in each.warnings]
    text = template("frontier.html").render(
        title=folder.name,
        students=list(zip(runs, reports, photos, strict=True)),
        first=reports[0],
        best=best,
        reason=reason,
        command=chosen and command_line(["robustc", "export", chosen]),
        plot=data_uri(plots.render(plots.frontier(reports, best)), "image/svg+xml"),
        warnings=warnings,
        eps_text=eps_text,
    )
    write_text(page, text)
    figures = {"eps", "norm", "suite", "images", "clean", "robust", "trivial"}
    students = [{"run": str(run.path)} | it.model_dump(include=figures) for run, it in zip(runs, reports, strict=True)]
    return {"students": students, "recommended": chosen, "reason": reason, "warnings": warnings, "page": str(page)}


def recommend(reports: Sequence[Report]) -> tuple[int | None, str]:
    """The largest budget that is cheap or, if none is, the cheapest. It must beat guessing under attack."""
    top = max(report.clean for report in reports)
    useful = [number for number, each in enumerate(reports) if each.eps and each.robust > (each.trivial or 0)]
    if not useful:
        return None, "No student beats always guessing under attack. Try smaller budgets, or gather more images."
    cheap = [number for number in useful if top - reports[number].clean <= _POINTS_WORTH_PAYING]
    best = cheap[-1] if cheap else max(useful, key=lambda number: reports[number].clean)
    report, limit = reports[best], f"{_POINTS_WORTH_PAYING} points of clean accuracy"
    why = f"is the largest budget that costs at most {limit}"
    if not cheap:
        why = f"costs the least, though every budget costs over {limit}"
    return best, (
        f"{budget(report.norm, report.eps)} {why}. Its student gets {percent(report.clean)} clean, against "
        f"{percent(top)} at best, and {percent(report.robust)} under attack."
    )
