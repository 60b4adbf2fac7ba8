"""Writing a report's files: its figures, its page and its model card."""

from pathlib import Path

from robustc.console import say, warn
from robustc.errors import InputError
from robustc.files import content_key, read_json, write_json, write_text
from robustc.report.model_card import write_card
from robustc.report.page import render_page
from robustc.report.records import Origin, Report
from robustc.runs import Run

_ASKED = {"model", "suite", "norm", "eps", "seed", "data", "transfer_from", "before_resize", "patch_size", "corrupted"}


def write_report(report: Report, out: Run, run: Run | None, origins: list[Origin], aside: str | None) -> Path:
    """Into the folder `out`. Returns the page. `aside` says why it is not the headline."""
    key = content_key([list(report.attacks), report.model_dump(include=_ASKED)])[:8]
    kept = out.reports_folder / f"{report.suite}-{report.images}-{key}.json"
    report.write(kept)
    if aside is None:
        write_json(out.pictures_file, report.pictures)
        report.write(out.report_file)
        write_card(out.card_file, report, run, origins)
    else:
        say(f"This result is kept under reports/ and not in report.json, as {aside}. To put it there: --out {out.path}")
    page = kept.with_suffix(".html") if aside else out.page_file
    write_text(page, render_page(report, run))
    return page


def refresh_page(run: Run, origins: list[Origin]) -> None:
    """After an export. A run that was never evaluated has no page."""
    if run.report_file.exists() and run.pictures_file.exists():
        try:
            report = Report.read(run.report_file)
            report.pictures = read_json(run.pictures_file, Report.cure)
        except InputError as error:
            warn(f"report.html does not show this export. {error}")
        else:
            write_text(run.page_file, render_page(report, run))
            write_card(run.card_file, report, run, origins)
