"""No attack is made twice on the same weights and images, and no other attack's result is taken for it."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch

import robustc
from fresh import forgetting_earlier_attacks
from helpers import model_of
from robustc.attacks.catalog import Attack
from robustc.data.listing import Split
from robustc.evaluation import cache
from robustc.evaluation.request import read_request
from robustc.evaluation.suite import run_suite
from robustc.manifest import ThreatRecord

WEIGHT = torch.randn(64, 5, generator=torch.Generator().manual_seed(0))
PIXELS = np.random.default_rng(0).integers(256, size=(200, 8, 8, 1), dtype=np.uint8)


def wavy(x):
    return (3 * x.reshape(len(x), -1)).cos() @ WEIGHT


MODEL, IMAGES = model_of(wavy, 5), Split(PIXELS, wavy(torch.from_numpy(PIXELS) / 255).argmax(1).numpy())


@pytest.fixture
def made(monkeypatch, tmp_path):
    """The names of the attacks that really ran."""
    names, run = set(), Attack.run
    monkeypatch.setenv("ROBUSTC_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(Attack, "run", lambda attack, *rest: names.add(attack.name) or run(attack, *rest))
    return names


def evaluated(*attacks, model=MODEL, images=IMAGES, reuse=True, **asked):
    request = read_request(ThreatRecord(norm="linf", eps=0.02), attacks=attacks, **asked)
    return run_suite(model, images, request, reuse=reuse)


def test_a_longer_list_of_attacks_goes_on_from_a_shorter_one_to_the_same_result(made):
    attacks = "fgsm", "apgd-t-1x1", "finish-t-5x3"
    first = evaluated(*attacks[:2])
    made.clear()
    continued = evaluated(*attacks)
    assert made == {attacks[2]} and [result.reused for result in continued.results] == [True, True, False]
    assert continued.results[1].seconds == first.results[1].seconds > 0
    afresh = evaluated(*attacks, reuse=False)
    assert made == set(attacks) and np.array_equal(continued.predictions, afresh.predictions)
    counts = [[(each.attacked, each.fooled) for each in evaluation.results] for evaluation in (continued, afresh)]
    assert counts[0] == counts[1] and counts[0][2][1] > 0


def test_any_change_is_measured_anew(made, monkeypatch, tmp_path):
    def is_attacked(*before, **changes):
        made.clear()
        evaluated(*before, "pgd-2", **changes)
        return "pgd-2" in made

    assert is_attacked() and not is_attacked()
    assert is_attacked("fgsm")
    for change in (
        {"eps": 0.01},
        {"norm": "l2", "eps": 0.02},
        {"seed": 1},
        {"images": IMAGES.first(199)},
        {"images": Split(PIXELS, np.roll(IMAGES.labels, 1))},
        {"model": replace(MODEL, identity="other weights")},
    ):
        assert is_attacked(**change), change
    for file in (tmp_path / "cache/evaluations").iterdir():
        file.write_bytes(file.read_bytes()[:200])
    assert is_attacked()
    monkeypatch.setattr(cache, "_attack_code", lambda: ["mended"])
    assert is_attacked()


@pytest.mark.slow
@pytest.mark.usefixtures("short_attacks")
def test_export_takes_the_students_figure_from_its_evaluation(robust_run, made, monkeypatch):
    robustc.evaluate(robust_run, suite="quick", limit=16, teacher="skip")
    assert "apgd-t-20x3" in made
    made.clear()
    monkeypatch.setattr("robustc_export.gate.Gate.judge", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        robustc.export(robust_run, limit=16)
    assert "transfer-pgd" in made and "apgd-t-20x3" not in made


def test_a_benchmark_makes_again_the_attacks_that_it_times(made):
    evaluated("pgd-3")
    made.clear()
    with forgetting_earlier_attacks():
        evaluated("pgd-3")
    assert made == {"pgd-3"}
