"""Always giving the commonest class cannot be fooled, so a robust accuracy is worth something only above that."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from robustc.accuracy import commonest, share
from robustc.attacks.catalog import Attack, named_attack
from robustc.console import budget, eps_text
from robustc.evaluation.request import Request
from robustc.evaluation.worst_case import Evaluation
from robustc.suites import SUITES

_SMALLER_BUDGETS = (3 / 4, 1 / 2, 1 / 4, 1 / 8, 1 / 16, 1 / 32)
_NEAR_CHANCE = 0.2  # of the way from chance to perfect
_LOST_TO_ORDER, _IMAGES_A_CLASS = 0.25, 5
_MOST_IMAGES, _IMAGES_AT_A_TIME = 1000, 32


class Advice(NamedTuple):
    warnings: list[str]
    eps: float | None = None  # at which the model does beat guessing


def no_better_than_guessing(evaluation: Evaluation) -> str | None:
    count, guessed = len(evaluation.images), commonest(evaluation.images.labels)
    correct, robust = int(evaluation.correct.sum()), int(evaluation.robust.sum())
    if robust > guessed or guessed == count:  # among images of one class, there is nothing to beat
        return None
    what, right = ("Even the clean", correct) if correct <= guessed else ("The robust", robust)
    return (
        f"{what} accuracy, {share(right, count):.1f}%, is no better than always giving the commonest class, "
        f"which gets {share(guessed, count):.1f}%."
    )


def advise(evaluation: Evaluation, request: Request) -> Advice:
    """Someone else's model may be read wrongly, and was not trained for any budget."""
    finding, threat, ours = no_better_than_guessing(evaluation), evaluation.threat, evaluation.model.origin is None
    if not ours and (misread := _near_chance(evaluation)):
        return Advice([misread])
    if finding is None:
        return Advice([])
    if evaluation.correct.sum() <= commonest(evaluation.images.labels):
        return Advice([f"{finding} Check the labels, then train for longer, on more images or for a smaller budget."])
    if request.patch:
        return Advice([finding])
    if not ours:
        return Advice([f"{finding} To make this model robust, start from: robustc recipes show harden"])
    attacks = tuple(map(named_attack, SUITES["quick"])) if request.suite in SUITES else request.attacks
    eps = _budget_that_beats_guessing(evaluation, attacks)
    if eps is None:
        least = budget(threat.norm, threat.eps * _SMALLER_BUDGETS[-1])
        return Advice([f"{finding} No budget was found at which it is better, down to {least}."])
    return Advice(
        [
            f"{finding} It is better at {budget(threat.norm, eps)}, under "
            f"{' and '.join(attack.name for attack in attacks)}. If that budget is enough for you, train with "
            f"--set threat.eps={eps_text(threat.norm, eps)}. If not, it needs more images or more training."
        ],
        eps,
    )


def _near_chance(evaluation: Evaluation) -> str | None:
    clean, chance, labels = evaluation.correct.mean(), 1 / len(evaluation.model.classes), evaluation.images.labels
    guessed = commonest(labels) / len(labels)
    usual = [
        Counter(evaluation.clean_predictions[labels == label].tolist()).most_common(1)[0] for label in np.unique(labels)
    ]
    renamed = sum(dict(sorted(usual)).values()) / len(labels)  # if each class were taken to be its commonest answer
    if len(labels) >= _IMAGES_A_CLASS * len(usual) and renamed > max(clean, guessed) + _LOST_TO_ORDER:
        return (
            f"The clean accuracy is only {clean:.1%}, and would be {renamed:.1%} with the classes in another order. "
            "The likely cause is the class order or, failing that, the preprocessing. Give the order with --classes."
        )
    if clean > chance + _NEAR_CHANCE * (1 - chance) and (clean > guessed or guessed == 1):
        return None
    return (
        f"The clean accuracy, {clean:.1%}, is near chance. The likely cause is the preprocessing or the order of the "
        "classes. Check what was assumed, and give --mean, --std, --image-size, --fit or --classes."
    )


def _budget_that_beats_guessing(evaluation: Evaluation, attacks: tuple[Attack, ...]) -> float | None:
    """An image that survives one budget survives every smaller one, so only the fooled are attacked again.

    The surest go first, and only until enough have survived. Those never tried count as fooled.
    """
    labels, robust = evaluation.images.labels[:_MOST_IMAGES], evaluation.robust[:_MOST_IMAGES].copy()
    surest_first = np.argsort(-evaluation.margins[:_MOST_IMAGES], kind="stable")
    size = evaluation.model.affordable(_IMAGES_AT_A_TIME)
    for factor in _SMALLER_BUDGETS:
        threat = evaluation.threat.with_eps(factor * evaluation.threat.eps)
        fooled = surest_first[(evaluation.correct[:_MOST_IMAGES] & ~robust)[surest_first]]
        for start in range(0, len(fooled), size):
            rows = fooled[start : start + size]
            images = evaluation.images.take(rows)
            again = Evaluation(
                evaluation.model, images, threat, evaluation.seed, "less budget: ", evaluation.before_resize
            )
            for attack in attacks:
                again.run(attack)
            robust[rows] = again.robust
            if robust.sum() > commonest(labels):
                return threat.eps
            if not again.robust.any():  # the rest are less sure still
                break
    return None
