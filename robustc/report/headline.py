"""Every report is kept under reports/, but only a fair test that is no weaker becomes the headline, report.json."""

from contextlib import suppress
from pathlib import Path

from robustc.errors import InputError
from robustc.manifest import ModelCard
from robustc.report.records import Report
from robustc.runs import Run
from robustc.suites import DEFAULT_SUITE, SUITES

_FEWEST_IMAGES = 50  # for a stronger suite to replace a weaker one that had more


def why_aside(new: Report, folder: Run, card: ModelCard | None) -> str | None:
    """In a folder that is not a run, any report will do until there is a fair one of the model as it now is."""
    old = headline_of(folder, new.weights_sha256)
    if card and folder.is_run:
        return why_not_headline(new, old, card)
    if old is None or old.suite not in SUITES:
        return None
    if card is None:  # it has no budget or test images of its own, so only an answer to the same question is weaker
        if new.suite not in SUITES:
            return "no whole suite ran"
        same = (old.data.source, old.norm, old.eps) == (new.data.source, new.norm, new.eps)
        return _why_weaker(new, old) if same else None
    if folder.report_file.stat().st_mtime < Path(new.model).stat().st_mtime:
        return None
    if not card.data.source:  # the file does not name its test images, so the first report's count as its own
        card = card.model_copy(update={"data": card.data.model_copy(update={"source": old.data.source})})
    return None if why_unfair(old, None, card) else why_not_headline(new, old, card)


def headline_of(folder: Run, weights_sha256: str | None) -> Report | None:
    """Its report.json, if that is whole and is about these weights, and about a run's present sureness."""
    with suppress(InputError):
        report = Report.read(folder.report_file)
        threshold = report.abstention.threshold if report.abstention else None
        stale = folder.is_run and not folder.manifest().has_threshold(threshold)
        if report.weights_sha256 == weights_sha256 and not stale:
            return report
    return None


def why_not_headline(new: Report, old: Report | None, card: ModelCard) -> str | None:
    if unfair := why_unfair(new, old, card):
        return unfair
    if old is None or why_unfair(old, None, card):
        return None
    return _why_weaker(new, old)


def _why_weaker(new: Report, old: Report) -> str | None:
    gain = list(SUITES).index(new.suite) - list(SUITES).index(old.suite)
    if gain < 0 or (gain == 0 and not set(old.requested_attacks) <= set(new.requested_attacks)):
        return f"the report there had stronger attacks ({', '.join(old.requested_attacks)})"
    if new.images_given < (min(old.images_given, _FEWEST_IMAGES) if gain else old.images_given):
        return f"the report there had more images ({old.images:,})"
    if gain and old.suite == DEFAULT_SUITE and old.data.fingerprint == new.data.fingerprint and old.robust < new.robust:
        return f"the report there fooled more of the same images, and left {old.robust:g}%"
    return None


def why_unfair(report: Report, earlier: Report | None, card: ModelCard) -> str | None:
    """A fair test is a suite, at the trained budget, on the model's own test images, wherever they now lie."""
    if report.suite not in SUITES:
        return "no whole suite ran"
    if report.patch_size or report.before_resize:
        return "its threat is not the one trained for"
    if not card.threat.matches(report.norm, report.eps):
        return "its budget is not the one trained for"
    moved = report.data.fingerprint in (card.data.test_fingerprint, earlier and earlier.data.fingerprint)
    if report.data.split != "test" or not (report.data.source == card.data.source or moved):
        return "its images are not the model's own test images"
    return None
