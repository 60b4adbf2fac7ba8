"""The teacher's row of a report. A teacher can cost far more than its student, so its test is cut to fit."""

from dataclasses import replace

from robustc.accuracy import commonest, interval, share
from robustc.attacks.catalog import named_attack
from robustc.evaluation.diagnostics import full_pgd_diagnostics
from robustc.evaluation.request import Request
from robustc.evaluation.suite import figures, run_suite
from robustc.evaluation.worst_case import Evaluation
from robustc.models.model import Model
from robustc.report.records import TeacherFigures
from robustc.suites import CUSTOM, SUITES

_MOST_IMAGES, _FEWEST_CLEAN, _FEWEST_ATTACKED, _FEWEST_BY_THE_SUITE = 1000, 32, 8, 64
# MACs for the clean images, and as many again for a slow teacher's attack: on a CPU, 79 passes of a ViT-B at 224 px.
_CPU_WORK, _GPU_WORK = 1.4e12, 1e15
_SHORT_ATTACK = "pgd-5"
# In forward passes, for an image that survives. A gradient costs two.
_SHORT_ATTACK_COST, _QUICK_SUITE_COST = 13, 170
_LEAST_KEPT = 0.2  # of the clean accuracy. Robust models keep about half; ordinary ones next to none.


def _affordable_passes(teacher: Model) -> int:
    assert teacher.size is not None
    return int((_GPU_WORK if teacher.device.type == "cuda" else _CPU_WORK) / teacher.size.macs)


def is_slow(teacher: Model) -> bool:
    """Too slow for the quick suite, the diagnostics and saliency maps."""
    return _affordable_passes(teacher) < 4 * _QUICK_SUITE_COST


def is_ordinary(attacked: Evaluation) -> bool:
    return bool(attacked.robust.sum() < _LEAST_KEPT * attacked.correct.sum())


def measure_teacher(teacher: Model, student: Evaluation, request: Request) -> TeacherFigures:
    """On the first of the student's images, which hold the classes in proportion. If asked, on all of them."""
    size, same = teacher.size, request.teacher == "same"
    assert size is not None
    passes, brief = _affordable_passes(teacher), not same and is_slow(teacher)
    clean_count = attacked_count = len(student.images)
    attacks = tuple(attack for attack in request.attacks if not attack.transfers)
    if brief:
        request = replace(request, suite=CUSTOM, attacks=(named_attack(_SHORT_ATTACK),))
        attacked_count = max(passes // _SHORT_ATTACK_COST, _FEWEST_ATTACKED)
        teacher = replace(teacher, chosen_batch_size=1)  # so that no fooled image is carried along by a survivor
    elif not same:
        request = replace(request, suite="quick", attacks=tuple(map(named_attack, SUITES["quick"])))
        # No more arithmetic than the student's own test took.
        fair = attacked_count * student.model.size.macs // size.macs if student.model.size else attacked_count
        attacked_count = min(4 * teacher.affordable(_MOST_IMAGES), _MOST_IMAGES, max(fair, _FEWEST_BY_THE_SUITE))
    else:
        request = replace(request, attacks=attacks)
    if not same:
        clean_count = max(min(passes, _MOST_IMAGES), attacked_count, _FEWEST_CLEAN)

    attacked = run_suite(teacher, student.images.between(0, attacked_count), request, "teacher: ")
    rest = Evaluation(teacher, student.images.between(attacked_count, clean_count), request.threat, 0, "teacher: ")
    count, correct = len(attacked.images) + len(rest.images), int(attacked.correct.sum() + rest.correct.sum())
    on_every_image = {
        "images": count,
        "clean": share(correct, count),
        "clean_interval": interval(correct, count),
        "trivial": share(commonest(student.images.labels[:count]), count),
    }
    return TeacherFigures(
        **dict(size) | dict(figures(attacked, request)) | on_every_image,
        attacked_images=len(attacked.images),
        student_clean=share(student.correct[:count].sum(), count),
        student_robust=share(student.robust[: len(attacked.images)].sum(), len(attacked.images)),
        ordinary=is_ordinary(attacked),
        feature_variance_gap=None if brief else full_pgd_diagnostics(attacked, request.suite).feature_variance_gap,
    )
