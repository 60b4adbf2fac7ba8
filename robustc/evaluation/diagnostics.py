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
from robustc.evaluation.request import Request
from robustc.evaluation.worst_case import Evaluation
from robustc.hardware import reseed
from robustc.models.model import Model
from robustc.report.records import ENOUGH_IMAGES, BudgetCurve, Calibration, Diagnostics
from robustc.suites import SUITES

CURVE_ATTACK = "cw-10"
PGD_STEPS = 10
_CURVE_BUDGETS = (1, 0.5, 0.25, 3, 2, 1.5)  # downwards, since an attack that works ends early
_CURVE_IMAGES, _PGD_IMAGES = 200, 256
_LONG_SUITES = ("screened", "standard", "full")


class UnderPgd(NamedTuple):
    calibration: Calibration | None = None
    feature_variance_gap: float | None = None


def diagnose(evaluation: Evaluation, request: Request) -> Diagnostics:
    labels, classes = evaluation.images.labels, evaluation.model.classes
    under_pgd = full_pgd_diagnostics(evaluation, request.suite)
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
        budget_curve=_budget_curve(evaluation, request),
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
    return evaluation.images.between(0, count)  # they hold the classes in proportion


def _budget_curve(evaluation: Evaluation, request: Request) -> BudgetCurve | None:
    """An image that is fooled at one budget is fooled at every larger one, so most need no attack at most budgets."""
    images, threat = _sample(evaluation, request.suite, _CURVE_IMAGES), evaluation.threat
    if images is None or not threat.eps:
        return None
    correct, robust = evaluation.correct[: len(images)], evaluation.robust[: len(images)]
    holds_at, falls_at = np.where(correct, 0.0, -1), np.where(correct, np.inf, 0)  # as multiples of the budget
    if request.suite in SUITES and not (request.patch or request.before_resize):
        holds_at[robust], falls_at[correct & ~robust] = 1, 1
    for factor in _CURVE_BUDGETS:
        if len(rows := np.flatnonzero((holds_at < factor) & (factor < falls_at))):
            scaled = threat.with_eps(factor * threat.eps)
            trial = Evaluation(evaluation.model, images.take(rows), scaled, evaluation.seed, "budget curve: ")
            trial.run(named_attack(CURVE_ATTACK))
            holds_at[rows[trial.robust]], falls_at[rows[~trial.robust]] = factor, factor
    factors = [0, *sorted(_CURVE_BUDGETS)]
    return BudgetCurve(
        attack=CURVE_ATTACK,
        images=len(images),
        eps=[factor * threat.eps for factor in factors],
        accuracy=[share((holds_at >= factor).sum(), len(images)) for factor in factors],
    )
