"""Where a student stops being sure: chosen on validation images, and moved by `--sure`."""

import re

import numpy as np

from robustc.accuracy import share
from robustc.errors import InputError
from robustc.manifest import Abstention, Cut

NO_THRESHOLD = (
    "this model has no threshold for 'not sure'. Only robustc's students do. To give an older run one, "
    "use: robustc distill RUN/recipe.yaml --out RUN --resume"
)
_RIGHT_ANSWERS_KEPT = 0.9
_MOST_CUTS = 50


def cuts_of(sureness: np.ndarray, right: np.ndarray) -> list[Cut]:
    """Thresholds from one that answers every image to one that answers few."""
    thresholds = np.unique(np.quantile(sureness, np.arange(_MOST_CUTS) / _MOST_CUTS, method="lower"))
    return [
        Cut(threshold=each, answered=share(sure.sum(), len(sure)), right_when_sure=share(right[sure].sum(), sure.sum()))
        for each, sure in zip(thresholds.tolist(), sureness >= thresholds[:, None], strict=True)
    ]


def choose_abstention(sureness: np.ndarray, right: np.ndarray) -> Abstention:
    """It keeps most of the right answers, so a weak student hands on more than a strong one."""
    threshold = np.quantile(sureness[right] if right.any() else sureness, 1 - _RIGHT_ANSWERS_KEPT)
    return Abstention(threshold=float(threshold), cuts=cuts_of(sureness, right))


def read_goal(goal: str) -> tuple[str, float]:
    match = re.fullmatch(r"\s*(answered|accuracy)\s*[=:]\s*(\d+(?:\.\d+)?)\s*%?\s*", goal.lower())
    if not match or not 1 < float(match[2]) <= 100:
        raise InputError(f"--sure takes a percentage, like answered=80 or accuracy=95, not '{goal[:40]}'.")
    return match[1], float(match[2])


def with_goal(abstention: Abstention | None, goal: str | None) -> Abstention | None:
    """With the threshold that meets the goal on the validation images."""
    if goal is None:
        return abstention
    kind, wanted = read_goal(goal)
    if abstention is None:
        raise InputError(f"--sure: {NO_THRESHOLD}")
    if kind == "answered":
        cut = [cut for cut in abstention.cuts if cut.answered >= wanted][-1]
    elif (best := max(cut.right_when_sure for cut in abstention.cuts)) < wanted:
        raise InputError(f"No threshold makes this model {wanted:g}% right. The most is --sure accuracy={best:g}.")
    else:
        cut = next(cut for cut in abstention.cuts if cut.right_when_sure >= wanted)
    return abstention.model_copy(update={"threshold": cut.threshold})
