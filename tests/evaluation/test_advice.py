"""The trivial accuracy and the teacher's row, on a model whose robustness is known exactly."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from helpers import model_of
from robustc.data.eval_set import EvalSet
from robustc.data.listing import Split
from robustc.evaluation.evaluate import evaluate
from robustc.evaluation.request import read_request
from robustc.evaluation.suite import figures, run_suite
from robustc.evaluation.teacher import measure_teacher
from robustc.evaluation.trivial import advise
from robustc.manifest import ThreatRecord
from robustc.report.findings import cautions
from robustc.report.records import Size

REQUEST = read_request(ThreatRecord(norm="linf", eps=8 / 255), "quick")
VIT_B_MACS = 17_600_000_000


def brighter_than_grey(x):
    level = x.mean((1, 2, 3)) - 127.5 / 255
    return torch.stack([-level, level], 1)


def flat_images(distances):
    """Each is that many levels, and a half, on its own side of the boundary. Six in ten are of class 1."""
    labels = (np.arange(len(distances)) % 10 < 6).astype(int)
    levels = np.where(labels, 128 + np.array(distances), 127 - np.array(distances))
    return Split(np.tile(levels.astype(np.uint8).reshape(-1, 1, 1, 1), (1, 4, 4, 1)), labels)


def evaluated(images):
    return run_suite(model_of(brighter_than_grey, 2), images, REQUEST)


@pytest.mark.parametrize(
    ("distances", "robust", "levels", "words"),
    [
        ([20] * 61 + [1] * 39, 61, None, None),
        ([20] * 60 + [6] + [1] * 39, 60, 6, "--set threat.eps=6/255"),
        ([20] * 10 + [6] * 50 + [2] * 20 + [0] * 20, 10, 2, "better at L-infinity 2/255"),
        ([1] * 100, 0, 1, "--set threat.eps=1/255"),
        ([20] * 60 + [-5] * 40, 60, None, "Even the clean accuracy, 60.0%"),
    ],
)
def test_a_model_no_better_than_guessing_is_told_the_budget_at_which_it_is(distances, robust, levels, words):
    evaluation = evaluated(flat_images(distances))
    measured, advice = figures(evaluation, REQUEST), advise(evaluation, REQUEST)
    assert (measured.robust, measured.trivial) == (robust, 60)
    assert advice.eps == (levels and pytest.approx(levels / 255))
    assert words in advice.warnings[0] if words else not advice.warnings


@pytest.mark.parametrize(("robust", "doubted"), [(60, False), (61, True), (69, True), (70, False)])
def test_the_report_says_when_a_lead_over_guessing_is_within_the_interval(robust, doubted):
    """Guessing gets 60 of 100. Wilson's interval starts at 59.4% for 69, and at 60.4% for 70."""
    images = EvalSet("sample", flat_images([20] * robust + [1] * (100 - robust)))
    report = evaluate(model_of(brighter_than_grey, 2), images, REQUEST)
    assert ("may be chance" in " ".join(cautions(report))) == doubted


def test_images_of_one_class_draw_no_advice():
    images = flat_images([20] * 6)
    assert not advise(evaluated(images), REQUEST).warnings


@pytest.mark.parametrize(("distance", "ordinary"), [(1, True), (20, False)])
def test_a_teacher_as_slow_as_a_vit_b_costs_under_200_passes_whether_or_not_it_is_robust(distance, ordinary):
    passes = []

    def counted(x):
        passes.append(len(x) * (2 if x.requires_grad else 1))
        return brighter_than_grey(x)

    size = Size(arch="vit", width=1, parameters=1, macs=VIT_B_MACS)
    teacher = replace(model_of(counted, 2, batch_size=8), size=size)
    student = evaluated(flat_images([distance] * 60 + [-5] * 10 + [distance] * 230))
    row = measure_teacher(teacher, student, REQUEST)
    assert sum(passes) < (130 if ordinary else 200)
    assert (row.images, row.attacked_images, list(row.attacks)) == (79, 8, ["pgd-5"])
    assert row.clean == row.student_clean == round(100 * 69 / 79, 2)
    assert row.student_robust == (0 if ordinary else 100)
    assert (row.ordinary, row.robust) == (ordinary, 0 if ordinary else 100)
