"""The papers' diagnostics. Those that need attacks of their own use 100 to 256 images, or all if there are fewer."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from robustc.accuracy import share
from robustc.attacks.catalog import named_attack
from robustc.attacks.goals import log_odds_against
from robustc.attacks.pgd import pgd
from robustc.attacks.threat import Threat
from robustc.console import working
from robustc.data.batches import in_order
from robustc.data.listing import Split
from robustc.evaluation import statistics
from robustc.evaluation.worst_case import Evaluation
from robustc.hardware import reseed
from robustc.models.model import Model
from robustc.report.records import ENOUGH_IMAGES, BudgetCurve, Calibration, Diagnostics

CURVE_ATTACK = "cw-10"
PGD_STEPS = 10
_CURVE_BUDGETS = (0.25, 0.5, 1, 1.5, 2, 3)
_CURVE_IMAGES, _PGD_IMAGES = 200, 256
_LONG_SUITES = ("screened", "standard", "full")


class UnderPgd(NamedTuple):
    calibration: Calibration | None = None
    feature_variance_gap: float | None = None


def diagnose(evaluation: Evaluation, suite: str) -> Diagnostics:
    labels, classes = evaluation.images.labels, evaluation.model.classes
    under_pgd = full_pgd_diagnostics(evaluation, suite)
    return Diagnostics(
        classes=classes,
        per_class=statistics.per_class(classes, labels, evaluation.correct, evaluation.robust),
        confusion={
            "clean": statistics.confusion(labels, evaluation.clean_predictions),
            "attacked": statistics.confusion(labels, evaluation.predictions),
        },
        calibration={
            "clean": statistics.calibration(evaluation.confidences, evaluation.correct),
            "attacked": under_pgd.calibration,
        },
        feature_variance_gap=under_pgd.feature_variance_gap,
        budget_curve=_budget_curve(evaluation, suite),
    )


def worst_found(model: Model, threat: Threat, x: Tensor, labels: Tensor) -> Tensor:
    """PGD run to its end. The suite's attacks stop at the boundary, where every model is unsure."""
    logits = model.gradients
    assert logits is not None
    return pgd(lambda x_adv: log_odds_against(logits(x_adv), labels), x, threat, PGD_STEPS)


@torch.no_grad()
@working("Measuring confidence under attack")
def full_pgd_diagnostics(evaluation: Evaluation, suite: str) -> UnderPgd:
    model, images = evaluation.model, _sample(evaluation, suite, _PGD_IMAGES)
    if images is None:
        return UnderPgd()
    reseed(model.device, evaluation.seed)
    confidences, right, clean_features, attacked_features = [], [], [], []
    for x, labels, _ in in_order(images, model.batch_size, model.device):
        x_adv = worst_found(model, evaluation.threat, x, labels)
        confidence, prediction = model.logits(x_adv).softmax(1).nan_to_num(0).max(1)
        confidences.append(confidence)
        right.append(prediction == labels)
        if model.classifier is not None:
            clean_features.append(model.classifier.outputs(x).features)
            attacked_features.append(model.classifier.outputs(x_adv).features)

    def joined(parts: list[Tensor]) -> np.ndarray:
        return torch.cat(parts).cpu().numpy()

    gap = statistics.variance_gap(joined(clean_features), joined(attacked_features)) if clean_features else None
    return UnderPgd(statistics.calibration(joined(confidences), joined(right)), gap)


def _sample(evaluation: Evaluation, suite: str, most: int) -> Split | None:
    """Enough images, or none. A slow network gets enough only beside a suite that takes longer still."""
    count = evaluation.model.affordable(most)
    if suite in _LONG_SUITES:
        count = max(count, ENOUGH_IMAGES)
    if evaluation.model.gradients is None or count < min(ENOUGH_IMAGES, len(evaluation.images)):
        return None
    return evaluation.images.first(count)


def _budget_curve(evaluation: Evaluation, suite: str) -> BudgetCurve | None:
    images = _sample(evaluation, suite, _CURVE_IMAGES)
    if images is None or not evaluation.threat.eps:
        return None
    curve = Evaluation(evaluation.model, images, evaluation.threat, evaluation.seed, "budget curve: ")
    budgets, robust = [0.0], [int(curve.correct.sum())]
    for factor in _CURVE_BUDGETS:  # an image fooled at one budget is fooled at every larger one
        curve.threat = evaluation.threat.with_eps(factor * evaluation.threat.eps)
        budgets.append(curve.threat.eps)
        robust.append(curve.run(named_attack(CURVE_ATTACK)).robust)
    accuracies = [share(count, len(images)) for count in robust]
    return BudgetCurve(attack=CURVE_ATTACK, images=len(images), eps=budgets, accuracy=accuracies)
