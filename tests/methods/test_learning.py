"""Each method learns from real images, and what it learns holds under attack."""

import json

import pytest

from helpers import LEARNING_BY_SGD, swept
from robustc.methods.registry import METHODS
from robustc.pipeline.run import distill
from robustc.recipe.sweep import sweep_recipes
from robustc.runs import open_run

pytestmark = pytest.mark.slow
MAIN = ["pgd_at", "trades", "road", "starship", "ada_starship"]


def report(run):
    return json.loads((run / "report.json").read_text())


def test_natural_training_is_accurate_and_not_robust(train_once):
    natural = report(train_once("natural"))
    assert natural["clean"] > 65
    assert natural["robust"] < 15


@pytest.mark.parametrize("method", ["pgd_at", swept("trades"), "road", "starship", swept("ada_starship")])
def test_robust_methods_hold_under_attack(train_once, method):
    robust = report(train_once(method))
    assert robust["clean"] > 55
    assert robust["robust"] > 38
    assert robust["robust"] > report(train_once("natural"))["robust"] + 25


@pytest.mark.sweep
@pytest.mark.parametrize("method", [name for name in METHODS if name not in (*MAIN, "natural", "at_prm")])
def test_every_baseline_learns_to_hold_under_attack(train_once, no_report, method):
    overrides = LEARNING_BY_SGD | {"train.lr": 0.05, "train.epochs": 2, "teacher.run": train_once("pgd_at")}
    (plan,) = sweep_recipes("quickstart_road", [method], 1, overrides).values()
    last = open_run(distill(plan, None, resume=False, dry_run=False)["run"]).metrics()[-1]
    assert last["val_clean"] > 50 and last["val_robust"] > 33
