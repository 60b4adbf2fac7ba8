"""The screened suite finds what the standard one does, for a fraction of the passes, and tries harder where it must."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import robustc
from helpers import CPU, model_of, sample_test
from robustc.attacks.catalog import named_attack
from robustc.attacks.search import Search, Victim
from robustc.attacks.threat import threat_for
from robustc.data.listing import Split
from robustc.evaluation import checks
from robustc.evaluation.request import read_request
from robustc.evaluation.suite import run_suite
from robustc.manifest import ThreatRecord
from robustc.models.model import from_classifier


def counted(model, count, **asked):
    passes, real = [], model.gradients
    model = replace(model, gradients=lambda x: passes.append(len(x)) or real(x))
    request = read_request(ThreatRecord(norm="linf", eps=0.1), **asked)
    return run_suite(model, sample_test(count), request, reuse=False), sum(passes)


@pytest.fixture
def student(train_once):
    return from_classifier(robustc.load(train_once("pgd_at")), None, CPU)


@pytest.mark.slow
def test_by_default_the_same_images_are_fooled_with_under_an_eighth_of_the_gradients(student):
    (screened, few), (standard, many) = counted(student, 24), counted(student, 24, suite="standard")
    assert 0 < standard.robust.sum() < standard.correct.sum()
    assert not (screened.robust & ~standard.robust).any() and few < many / 8
    assert all(result.attack.steps <= 200 for result in screened.results)


def test_square_goes_on_only_where_the_gradients_mislead_and_only_while_it_pays(monkeypatch):
    monkeypatch.setattr(checks, "_LONGER_SQUARES", ("square-600", "square-1", "square-2"))
    weights = torch.randn(64, 5, generator=torch.Generator().manual_seed(0))
    pixels = np.random.default_rng(0).integers(256, size=(200, 8, 8, 1), dtype=np.uint8)
    sound = model_of(lambda x: (x.flatten(1) - 0.5) @ weights, 5)
    masked = sound.wrapped(lambda logits: lambda x: logits((255 * x).round() / 255))
    images = Split(pixels, sound.logits(torch.from_numpy(pixels) / 255).argmax(1).numpy())
    request = read_request(ThreatRecord(norm="linf", eps=8 / 255))
    exact, found = (run_suite(model, images, request, reuse=False) for model in (sound, masked))
    assert [result.attack.name for result in exact.results][-1] == "square-200"
    assert [result.attack.steps for result in found.results[-2:]] == [600, 1] and found.results[-2].fooled
    assert 0 < exact.robust.sum() <= found.robust.sum()


def linear(norm, classes, count):
    """With each image's least margin within the budget, which is known exactly."""
    random = torch.Generator().manual_seed(0)
    weights = torch.randn(classes, 48, generator=random)
    bias, x = -weights.sum(1) / 2, 0.3 + 0.4 * torch.rand(count, 3, 4, 4, generator=random)

    def logits(x):
        return x.flatten(1) @ weights.T + bias

    labels, threat = logits(x).argmax(1), threat_for(norm, 0.012 if norm == "linf" else 0.07)
    reach = threat.eps * (weights - weights[labels, None]).norm(1 if norm == "linf" else 2, dim=2)
    leads = logits(x) - logits(x).amax(1, keepdim=True) + reach
    return Search(Victim(logits, logits, logits), threat, x, labels), leads.amax(1) > 0


@pytest.mark.parametrize(
    ("norm", "classes", "name"), [("linf", 2, "finish-t"), ("l2", 5, "finish-t"), ("linf", 11, "screen-t")]
)
def test_on_a_linear_model_it_fools_exactly_the_images_that_can_be_fooled(norm, classes, name):
    search, can_be = linear(norm, classes, 200)
    named_attack(name).run(search)
    assert 0 < can_be.sum() < 200 and torch.equal(search.fooled, can_be)
    assert torch.equal(search.victim.logits(search.examples).argmax(1), search.predictions)


def test_a_class_beyond_the_likeliest_is_still_reached():
    def logits(x):
        return torch.cat([torch.tensor([[1.0, 0, 0, 0]]).expand(len(x), 4), 100 * (x.flatten(1) - 0.55)], 1)

    found = []
    for name in ("apgd-t-10x2", "screen-t-10x2"):
        x, labels = torch.full((1, 1, 1, 1), 0.5), torch.zeros(1, dtype=torch.int64)
        search, attack = Search(Victim(logits, logits, logits), threat_for("linf", 0.07), x, labels), named_attack(name)
        for round_number in range(attack.rounds_for(5)):
            attack.run(search, round_number)
        found.append(search.predictions.item())
    assert found == [0, 4]
