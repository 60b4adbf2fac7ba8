"""The screened suite finds what the standard one does, for a fraction of the passes."""

from dataclasses import replace

import pytest
import torch

import robustc
from helpers import CPU, sample_test
from robustc.evaluation.request import read_request
from robustc.evaluation.suite import run_suite
from robustc.manifest import ThreatRecord
from robustc.models import model as models

pytestmark = pytest.mark.slow


def counted(model, count, **asked):
    passes, real = [], model.gradients
    model = replace(model, gradients=lambda x: passes.append(len(x)) or real(x))
    request = read_request(ThreatRecord(norm="linf", eps=0.1), **asked)
    return run_suite(model, sample_test(count), request, reuse=False), sum(passes)


@pytest.fixture
def student(train_once):
    return robustc.load(train_once("pgd_at"))


def test_it_fools_the_same_images_with_under_a_quarter_of_the_gradients(student):
    model = models.from_classifier(student, None, CPU)
    (screened, few), (standard, many) = (counted(model, 32, suite=suite) for suite in ("screened", "standard"))
    assert 0 < standard.robust.sum() < standard.correct.sum()
    assert (screened.robust != standard.robust).sum() <= 1 and few < many / 4


def test_the_finish_catches_what_a_feeble_screen_only_came_near_and_alone_it_attacks_everything(student):
    model = models.from_classifier(student, None, CPU)
    screen, finish = counted(model, 300, attacks=["screen-t-2x2", "finish-t-20x2"])[0].results
    assert 0 < finish.fooled <= finish.attacked < screen.robust / 2
    alone = counted(model, 20, attacks=["finish-t-2x1"])[0]
    assert alone.results[0].attacked == alone.correct.sum()


def test_with_bf16_only_the_screen_uses_it(student, monkeypatch):
    monkeypatch.setattr(models, "has_bf16", lambda _: True)
    model, x = models.from_classifier(student, None, CPU), torch.rand(2, 1, 28, 28)
    assert 1e-4 < (model.rough_gradients(x) - model.logits(x)).abs().max() < 0.3
    screened, exact_passes = counted(model, 12, attacks=["screen-t-2x1"])
    assert exact_passes == 0 and screened.results[0].fooled
    assert counted(model, 12, attacks=["finish-t-2x1"])[1]
