"""Where a report goes. Every one is kept under reports/, but only a fair test becomes the headline, report.json."""

from contextlib import suppress
from typing import Any

from robustc.attacks.catalog import SUITES
from robustc.console import say
from robustc.errors import InputError
from robustc.evaluation.checks import is_trained_budget
from robustc.evaluation.model_card import write_card
from robustc.evaluation.page import render_page
from robustc.evaluation.report import Report
from robustc.files import content_key, write_json, write_text
from robustc.manifest import ModelCard
from robustc.runs import Run

_SETTINGS = (
    "model",
    "suite",
    "norm",
    "eps",
    "seed",
    "data",
    "transfer_from",
    "before_resize",
    "patch_size",
    "corrupted",
)
_FEWEST_IMAGES = 50  # for a stronger suite to replace a weaker one that had more


def save_report(
    report: Report, pictures: dict[str, Any], out: Run, run: Run | None, aside: str | None = None
) -> dict[str, Any]:
    """Write into the folder `out`, and return what `robustc.evaluate` does. `aside` says why it is not the headline."""
    document = report.as_dict()
    key = content_key([list(report.attacks), *(document.get(name) for name in _SETTINGS)])[:8]
    kept = out.reports_folder / f"{report.suite}-{report.images}-{key}.json"
    report.write(kept)
    if aside is None:
        write_json(out.pictures_file, pictures)
        report.write(out.report_file)
        write_card(out.card_file, report, run)
    else:
        say(f"This result is kept under reports/ and not in report.json, as {aside}. To put it there: --out {out.path}")
    page = kept.with_suffix(".html") if aside else out.page_file
    write_text(page, render_page(report, pictures, run))
    return document | {"page": str(page)}


def headline_of(folder: Run, card: ModelCard) -> Report | None:
    """Its report.json, if that is whole and is about these weights."""
    with suppress(InputError):
        if (report := Report.read(folder.report_file)).weights_sha256 == card.weights_sha256:
            return report
    return None


def why_not_headline(new: Report, old: Report | None, card: ModelCard) -> str | None:
    if unfair := why_unfair(new, old, card):
        return unfair
    if old is None or why_unfair(old, None, card):
        return None
    return _why_weaker(new, old)


def why_not_its_headline(new: Report, folder: Run) -> str | None:
    """For a model with no budget or test images of its own. Only an answer to the same question can be weaker."""
    with suppress(InputError):
        old = Report.read(folder.report_file)
        if old.suite in SUITES and old.weights_sha256 == new.weights_sha256:
            if new.suite not in SUITES:
                return "no whole suite ran"
            if (old.data.source, old.norm, old.eps) == (new.data.source, new.norm, new.eps):
                return _why_weaker(new, old)
    return None


def _why_weaker(new: Report, old: Report) -> str | None:
    gain = list(SUITES).index(new.suite) - list(SUITES).index(old.suite)
    if gain < 0 or (gain == 0 and not set(old.requested_attacks) <= set(new.requested_attacks)):
        return f"the report there had stronger attacks ({', '.join(old.requested_attacks)})"
    if new.images < (min(old.distinct_images, _FEWEST_IMAGES) if gain else old.distinct_images):
        return f"the report there had more images ({old.images:,})"
    return None


def why_unfair(report: Report, earlier: Report | None, card: ModelCard) -> str | None:
    """A fair test is a suite, at the trained budget, on the model's own test images, wherever they now lie."""
    if report.suite not in SUITES:
        return "no whole suite ran"
    if report.patch_size or report.before_resize:
        return "its threat is not the one trained for"
    if not is_trained_budget(report.norm, report.eps, card.threat):
        return "its budget is not the one trained for"
    moved = report.data.fingerprint in (card.data.test_fingerprint, earlier and earlier.data.fingerprint)
    if report.data.split != "test" or not (report.data.source == card.data.source or moved):
        return "its images are not the model's own test images"
    return None
