"""What stands beside a verdict: the model's weaknesses, what else a reader must know, and what to try next.

All of it is read from the report's figures, so a stored report has it too. None of it names a file.
"""

from robustc.console import percent
from robustc.errors import some_of
from robustc.report import summary
from robustc.report.records import ENOUGH_IMAGES, Level, Report

VERDICTS = {
    "good": "The figures can be trusted, and show no serious weakness. Check that they are high enough for your use.",
    "doubtful": "The figures may be much too high. Do not quote them, or ship the model on their word.",
    "poor": "The model is too weak to ship as it is, unless your use can bear the faults that were found.",
}
_MOST_POINTS_UNDER_THE_TEACHER = 20  # robustness itself often costs 10 to 15
_FEWEST_IMAGES_OF_A_CLASS, _MOST_CLASSES_NAMED = 10, 10


def weaknesses(report: Report) -> list[str]:
    """Each makes the verdict poor."""
    rows = report.diagnostics.per_class
    beyond_chance = any(row.robust == 0 and row.images >= _FEWEST_IMAGES_OF_A_CLASS for row in rows)
    return [*filter(None, (_far_under_its_teacher(report), _lost_classes(report) if beyond_chance else None))]


def level_of(report: Report) -> Level | None:
    """A doubtful verdict stays so, since gates refuse it."""
    level = report.verdict.level if report.verdict else None
    return "poor" if level != "doubtful" and weaknesses(report) else level


def reasons(report: Report) -> list[str]:
    """With the weaknesses, which a report from an earlier release does not list."""
    return list(dict.fromkeys([*(report.verdict.reasons if report.verdict else ()), *weaknesses(report)]))


def cautions(report: Report) -> list[str]:
    """They leave the verdict as it is."""
    light = summary.in_other_light(report) if summary.poor_lights(report) else None
    lost = _lost_classes(report)
    few = (
        f"{lost} Each has too few test images to rule out chance." if lost and lost not in weaknesses(report) else None
    )
    return [*filter(None, (_lead_may_be_chance(report), few, light, summary.where_it_is_no_better(report)))]


def other_warnings(report: Report) -> list[str]:
    """Unlike all else here, these may name the user's files."""
    given = reasons(report)
    return [warning for warning in report.warnings if warning not in given]


def next_steps(report: Report) -> list[str]:
    level, ours = level_of(report), report.origin is None
    weak, enough = level == "poor" or report.passed is False, report.images >= ENOUGH_IMAGES
    ready = level == "good" and enough and not weak
    too_costly = bool(_far_under_its_teacher(report) or not _beats_guessing(report, report.robust))
    steps = {
        "Run 'robustc evaluate' again, to get a verdict.": level is None,
        "Remove the cause of each doubt, and evaluate again with a whole suite.": level == "doubtful",
        "Check that the labels and the preprocessing are right.": not _beats_guessing(report, report.clean),
        "Train for a smaller budget. 'robustc frontier' shows what each one costs.": ours and report.eps and too_costly,
        "Add training images of the weakest classes, or merge any that look alike.": weak and _lost_classes(report),
        "Train for longer or on more images, or choose a larger student.": ours and weak,
        "Train it under attack, starting from 'robustc recipes show harden'.": weak and not ours,
        "If the light will vary, train with data.light on, and on photos in that light.": ours
        and summary.poor_lights(report),
        f"Evaluate on at least {ENOUGH_IMAGES} images.": not enough,
        "Before you quote the robust accuracy, run robustc evaluate.": report.suite == "quick",
        "Try it on new images from where it will be used, with 'robustc evaluate --data FOLDER'.": ready,
        "Make the files to ship with 'robustc export', which attacks them too.": ready and ours and report.student,
    }
    return [step for step, applies in steps.items() if applies]


def _beats_guessing(report: Report, accuracy: float) -> bool:
    return report.trivial in (None, 100) or accuracy > (report.trivial or 0)


def _far_under_its_teacher(report: Report) -> str | None:
    teacher = report.teacher
    if teacher is None or teacher.student_clean is None:
        return None
    gap = teacher.clean - teacher.student_clean
    within_chance = report.clean_interval[1] >= teacher.clean_interval[0]
    if gap < _MOST_POINTS_UNDER_THE_TEACHER or within_chance:
        return None
    return (
        f"Its clean accuracy is {gap:.0f} points under its teacher's: {percent(teacher.student_clean)} against "
        f"{percent(teacher.clean)}, on the same {teacher.images:,} images."
    )


def _lost_classes(report: Report) -> str | None:
    rows = report.diagnostics.per_class
    lost = [row for row in rows if row.robust == 0]
    # Of a model that is no better than guessing, the verdict says that instead.
    if not _beats_guessing(report, report.robust) or not lost:
        return None
    return (
        f"In {len(lost):,} of its {len(rows):,} classes, not one image is classified correctly under attack: "
        f"{some_of([row.name for row in lost], _MOST_CLASSES_NAMED)}."
    )


def _lead_may_be_chance(report: Report) -> str | None:
    low, high = report.robust_interval
    if report.trivial is None or not low <= report.trivial < report.robust:
        return None
    return (
        "The model's lead over guessing may be chance: with so few images, its true robust accuracy could be "
        f"from {percent(low)} to {percent(high)}."
    )
