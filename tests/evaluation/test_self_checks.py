"""Models built to cheat are caught, and an honest one is left in peace."""

import numpy as np
import pytest
import torch

import robustc
from helpers import model_of, sample_test
from robustc.evaluation.request import read_request
from robustc.evaluation.suite import figures, run_suite
from robustc.evaluation.verdict import verdict_on
from robustc.manifest import ThreatRecord
from robustc.models.model import quick_logits

pytestmark = pytest.mark.slow
TRAINED = ThreatRecord(norm="linf", eps=0.1)


def measured(logits, images=None, gradients=None, **asked):
    request = read_request(TRAINED, **{"suite": "quick"} | asked)
    evaluation = run_suite(model_of(logits, 10, gradients, threat=TRAINED), images or sample_test(100), request)
    return figures(evaluation, request).model_dump(), " ".join(verdict_on(evaluation, request, []).reasons)


@pytest.fixture(scope="module")
def natural(train_once):
    return quick_logits(robustc.load(train_once("natural")))


def test_an_honest_model_raises_no_warning(train_once):
    assert measured(quick_logits(robustc.load(train_once("starship"))))[1] == ""


def test_rounding_the_input_hides_gradients_but_does_not_pass_for_robustness(natural):
    report, warnings = measured(lambda x: natural((x * 255).round() / 255))
    assert "gradient is zero" in warnings and "black-box attack square-200" in warnings
    assert report["robust"] == report["attacks"]["square-200"] < report["attacks"]["pgd-20"] - 20


def test_gradients_that_point_the_wrong_way_are_caught(train_once):
    model = quick_logits(robustc.load(train_once("starship")))
    assert "huge budget" in measured(model, gradients=lambda x: model(2 * x.detach() - x))[1]


def test_gradients_that_point_nowhere_are_caught(train_once):
    model = quick_logits(robustc.load(train_once("starship")))
    signs = torch.randn(sample_test(1).images.shape[1:3], generator=torch.Generator().manual_seed(0)).sign()
    assert "black-box attack" in measured(model, gradients=lambda x: model(x.detach() + signs * (x - x.detach())))[1]


def test_a_one_step_attack_beating_iterative_ones_is_caught(train_once):
    model, images = quick_logits(robustc.load(train_once("starship"))), sample_test(100)
    clean = torch.from_numpy(images.images).flatten(1).float().div_(255)

    def honest_only_at_the_clean_images(x):
        at_clean = torch.cdist(x.detach().flatten(1), clean, p=torch.inf).amin(1).view(-1, 1, 1, 1) == 0
        return model(torch.where(at_clean, x, x.detach()))

    assert "one-step attack fgsm" in measured(model, images, gradients=honest_only_at_the_clean_images)[1]


def test_a_model_that_always_says_one_class_is_caught():
    report, warnings = measured(lambda x: torch.eye(10)[3] + 0 * x.flatten(1)[:, :1])
    assert report["robust"] == 10 and "predicts one class for 100%" in warnings


def test_a_skewed_test_set_is_not_mistaken_for_one_class(natural):
    images = sample_test(2000)
    skewed = images.take(
        np.concatenate([np.flatnonzero(images.labels == 1)[:97], np.flatnonzero(images.labels == 8)[:3]])
    )
    assert "one class" not in measured(natural, skewed)[1]


def test_nan_outputs_count_as_wrong():
    report, warnings = measured(lambda x: x.flatten(1)[:, :10] * torch.nan)
    assert report["clean"] == 0 and "NaN" in warnings


def test_another_budget_and_a_lone_attack_are_flagged(natural):
    warnings = measured(natural, eps="2/255", suite=None, attacks=["fgsm"])[1]
    assert "L-infinity 2/255, is not the one" in warnings and "Only the named attacks" in warnings
