"""The budget curve, beside the closed form for a linear model."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from helpers import model_of
from robustc.data.listing import Split
from robustc.evaluation.diagnostics import diagnose
from robustc.evaluation.request import read_request
from robustc.evaluation.suite import run_suite
from robustc.manifest import ThreatRecord

THREAT = ThreatRecord(norm="linf", eps=0.02)
RANDOM = np.random.default_rng(0)
WEIGHT = torch.tensor(RANDOM.normal(size=64), dtype=torch.float32)
PIXELS = RANDOM.integers(40, 216, (150, 8, 8, 1), np.uint8)
SCORES = (PIXELS.reshape(150, -1) / 255 - 0.5) @ WEIGHT.numpy()
IMAGES = Split(PIXELS, (SCORES + RANDOM.normal(0, 0.5, 150) < 0).astype(np.int64))


def linear(x):
    return ((x.flatten(1) - 0.5) @ WEIGHT)[:, None] * torch.tensor([1, -1])


def measured(model, **asked):
    request = read_request(THREAT, **asked)
    evaluation = run_suite(replace(model, usual_batch_size=200), IMAGES, request, reuse=False)
    return 100 * evaluation.robust.mean(), diagnose(evaluation, request).budget_curve


@pytest.mark.parametrize("asked", [{"suite": "quick"}, {"attacks": ["square-5"]}, {"attacks": ["patch-5"]}], ids=str)
def test_it_is_exact_whatever_attack_the_report_is_of(asked):
    _, curve = measured(model_of(linear, 2), **asked)
    lead, reach = np.where(IMAGES.labels, -SCORES, SCORES), WEIGHT.abs().sum().item()
    assert curve.eps == pytest.approx([0, 0.005, 0.01, 0.02, 0.03, 0.04, 0.06])
    assert curve.accuracy == pytest.approx([100 * (lead > eps * reach).mean() for eps in curve.eps], abs=0.01)
    assert len(set(curve.accuracy)) == 7


def test_it_claims_no_more_than_the_suite_left_where_gradients_are_useless():
    robust, curve = measured(model_of(lambda x: linear(x.detach() + 0 * x), 2), suite="quick")
    assert curve.accuracy[3] == pytest.approx(robust, abs=0.01)
    assert max(curve.accuracy[3:]) == curve.accuracy[3] < curve.accuracy[0] - 10
