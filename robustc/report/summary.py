"""A report in plain sentences, for a reader who does not know the field. The page and the model card share them."""

from pathlib import Path

from robustc.console import budget, percent
from robustc.manifest import IN_MEMORY
from robustc.norms import norm_of
from robustc.report.records import Figures, Report
from robustc.suites import BLACK_BOX, CORRUPTION_TITLES, CUSTOM, LIGHT_TITLES

_POINTS_LOST_IN_POOR_LIGHT = 10


def source_name(report: Report) -> str:
    return "a program's own data" if report.data.source == IN_MEMORY else Path(report.data.source).name


def attacks_name(figures: Figures) -> str:
    return ", ".join(figures.requested_attacks) if figures.suite == CUSTOM else f"{figures.suite} suite"


def threat_name(report: Report) -> str:
    within = budget(report.norm, report.eps) + " before resizing" * report.before_resize
    patch = f"a patch of {100 * (report.patch_size or 0):g}% of the area"
    return patch if report.only_a_patch else f"{within} or {patch}" if report.patch_size else within


def opening(report: Report) -> list[str]:
    """What was measured, what the figure means, and how it compares."""
    kind = "held-out training" if report.data.split == "val" else "test"
    return [
        f"The model was tested on {report.images:,} {kind} images from {source_name(report)}: first as they are, and "
        f"then after an attacker had {_what_an_attacker_did(report)} to cause a wrong answer.",
        f"It got {percent(report.clean)} of them right as they are (its clean accuracy), and {percent(report.robust)} "
        "right under every attack that was tried (its robust accuracy).",
        _beside_others(report),
    ]


def poor_lights(report: Report) -> list[str]:
    return [name for name, right in (report.light or {}).items() if right < report.clean - _POINTS_LOST_IN_POOR_LIGHT]


def in_other_light(report: Report) -> str:
    assert report.light is not None
    worst = min(report.light, key=report.light.__getitem__)
    verb = "falls to" if poor_lights(report) else "is at worst"
    return (
        f"In other light, its clean accuracy of {percent(report.clean)} {verb} {percent(report.light[worst])} "
        f"({LIGHT_TITLES[worst].lower()})."
    )


def when_not_sure(report: Report) -> list[str]:
    if (sure := report.abstention) is None:
        return []
    right = "" if sure.right_when_sure is None else f", and right on {percent(sure.right_when_sure)} of those"
    lines = [
        f"It is sure of {percent(sure.answered)} of the clean images{right}.",
        f"An attacker gets a wrong answer that is marked sure on {percent(sure.fooled_and_sure)} of all the images.",
    ]
    if strangers := sure.strangers:
        lines.append(
            f"It answers {percent(strangers.answered)} of {strangers.images:,} images that belong to no class, and "
            f"{percent(strangers.answered_attacked)} under attack. It tells them from its own with an AUROC of "
            f"{strangers.auroc:.2f}, or {strangers.auroc_attacked:.2f} under attack (1 is perfect, and 0.5 is chance)."
        )
    if pair := report.with_fallback:
        lines.append(
            f"It hands {percent(pair.handed_on)} to {pair.name}. Together they get {percent(pair.clean)} clean and "
            f"{percent(pair.robust)} robust, in a mean of {pair.latency_ms:.3g} ms in place of "
            f"{pair.alone_latency_ms:.3g}. An attack that makes it hand an image on counts as a success."
        )
    return lines


def where_it_is_no_better(report: Report) -> str | None:
    """Training for a budget on every pixel aims at neither corruptions nor patches, and a reader must not think so."""
    baseline = report.baseline
    if not (report.corruptions or report.patch_size) or (report.origin and not baseline):
        return None
    if baseline is None:
        return (
            "The model was trained against small changes to every pixel, and not against this. No other model was "
            "measured here, so do not assume that it is better than an ordinary one: add --baseline MODEL to find out."
        )
    other = "the ordinary model" if baseline.ordinary else "the baseline"
    titles = CORRUPTION_TITLES | {"patch": "Patch"}
    if worse := [titles[name] for name in baseline.no_better_under if name in titles]:
        return f"This model is no better than {other} under: {', '.join(worse)}."
    return f"This model is more accurate than {other} under each of these, on these images."


def not_measured(report: Report) -> list[str]:
    gaps = {
        "Attacks that were not tried. Robust accuracy is an upper bound, and no certificate.": True,
        "The full AutoAttack suite.": report.suite != "full",
        "Other budgets and norms.": True,
        "A change to the photo as it is stored. The budget applied after resizing.": not report.before_resize,
        "Patches and stickers.": not report.patch_size,
        "Noise, blur and compression.": not report.corruptions,
        "Attacks in dim or flat light, where the same budget does more." if report.light else "Lighting.": True,
        "Printed or physical attacks, rotations, and images from other cameras.": True,
        "Whether it says 'not sure' when it should: this model has no threshold for that.": not report.abstention,
        "Images that belong to no class.": not (report.abstention and report.abstention.strangers),
        "Whether the model was trained on any of these images.": report.duplicates is None,
        "Fairness between groups of people.": True,
    }
    return [gap for gap, applies in gaps.items() if applies]


def _what_an_attacker_did(report: Report) -> str:
    what = "the stored photo" if report.before_resize else "the image"
    if norm_of(report.norm).per_pixel:
        within = f"moved each pixel of {what} by up to {255 * report.eps:.3g} of its 255 levels"
    else:
        within = f"changed {what} by a total length of up to {report.eps:.4g}, with pixels from 0 to 1,"
    patch = f"replaced a square covering {100 * (report.patch_size or 0):g}% of the image"
    return patch if report.only_a_patch else f"{within}, or {patch}," if report.patch_size else within


def weaker_test(report: Report) -> str:
    """Words to follow the baseline's figure."""
    return " (under far weaker, black-box attacks)" * bool(report.baseline and report.baseline.suite == BLACK_BOX)


def beside_the_teacher(report: Report) -> list[tuple[str, int, float | None, float]]:
    """Rows of what was measured, on how many images, and the student's and the teacher's accuracy on those."""
    teacher = report.teacher
    assert teacher is not None
    ours, theirs = attacks_name(report), attacks_name(teacher)
    attacks = ours if ours == theirs else f"student: {ours}; teacher: {theirs}"
    return [
        ("Clean", teacher.images, teacher.student_clean, teacher.clean),
        (f"Robust ({attacks})", teacher.attacked_images or teacher.images, teacher.student_robust, teacher.robust),
    ]


def _beside_others(report: Report) -> str:
    guessing = f"always guessing the commonest class gets {percent(report.trivial)}"
    baseline, teacher = report.baseline, report.teacher
    if baseline:
        other = f"An ordinary model, {baseline.name}," if baseline.ordinary else f"The baseline, {baseline.name},"
        figures = f"{percent(baseline.clean)} and {percent(baseline.robust)}{weaker_test(report)}"
        return f"{other} gets {figures}; {guessing}."
    if teacher and teacher.ordinary and teacher.student_clean is not None:
        return (
            f"Its teacher, an ordinary model, gets {percent(teacher.clean)} clean, where the student gets "
            f"{percent(teacher.student_clean)} on the same {teacher.images:,} images; {guessing}."
        )
    return f"For comparison, {guessing}; no ordinary model was measured beside this one."
