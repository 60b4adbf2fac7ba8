"""The Budget view's search: each model's confidence as the attack is allowed more, and the least that fools it."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from robustc_app.models import Column
from robustc_app.service import Demo
from robustc_app.settings import STRONG, USUAL_STEPS, Settings, strengths

_SETTLED = 0.01  # a confidence this near to 0, or for a target to 1, has no further to go


@dataclass
class Curve:
    model: Column
    clean: dict[str, Any]  # what it says with no attack
    confidences: dict[int, float] = field(default_factory=dict)  # by strength
    flips_at: int | None = None  # the least strength so far at which the attack wins
    confirmed: set[int] = field(default_factory=set)  # the strengths that have had the whole Strong attack
    next_strength: int | None = None  # None once the search is over

    @property
    def holds_at(self) -> int:
        """The most that it is known to withstand."""
        return max(each for each in self.confidences if self.flips_at is None or each < self.flips_at)


def budget_curves(demo: Demo, pixels: np.ndarray, settings: Settings) -> Iterator[tuple[list[Curve], Curve | None]]:
    """The curves as they grow, each time with the one that is tried next. The quickest model goes first."""
    curves, watched = [], []
    for model in demo.models:
        outcome = demo.outcome(model, pixels, settings.at(0))
        watched.append(outcome.label if settings.target is None else settings.target)
        curves.append(curve := Curve(model, demo.told(outcome, settings)))
        if outcome.attacked:
            curve.confidences[0] = outcome.before.softmax(0)[watched[-1]].item()
            curve.next_strength = _next_strength(demo, curve, settings)
    for curve, wanted in sorted(zip(curves, watched, strict=True), key=lambda pair: pair[0].model.macs):
        while strength := curve.next_strength:
            yield curves, curve
            # The Strong attack begins with PGD, which is quick. The rest of it waits until PGD has found its limit.
            if curve.confirmed or strength in curve.confidences:
                curve.confirmed.add(strength)
            quick = settings.attack == STRONG and not curve.confirmed
            tried = replace(settings, attack="PGD", steps=USUAL_STEPS["PGD"]) if quick else settings
            after = demo.outcome(curve.model, pixels, tried.at(strength)).after
            curve.confidences[strength] = after.softmax(0)[wanted].item()
            if (int(after.argmax()) == wanted) == (settings.target is not None):
                curve.flips_at = min(strength, curve.flips_at or strength)
            curve.next_strength = _next_strength(demo, curve, settings)
    yield curves, None


def share_done(curves: list[Curve]) -> float:
    """Roughly, since a search does not know beforehand how many tries it needs."""
    tries = [len(curve.confidences) for curve in curves]
    return statistics.mean(n / (n + 4) if curve.next_strength else 1 for curve, n in zip(curves, tries, strict=True))


def _next_strength(demo: Demo, curve: Curve, settings: Settings) -> int | None:
    """First those that are worth plotting, then doubling until the model is fooled, then halving the gap."""
    usual, most = strengths(demo.manifest, settings)
    highest = max(curve.confidences)
    settled = curve.flips_at and abs(curve.confidences[highest] - (settings.target is not None)) < _SETTLED
    if highest < usual[-1] and not settled:
        return min(each for each in usual if each > highest)
    if curve.flips_at is None and highest < most:
        return min(2 * highest, most)
    if curve.flips_at and curve.flips_at - curve.holds_at > 1:
        return (curve.holds_at + curve.flips_at) // 2
    return curve.holds_at if settings.attack == STRONG and curve.holds_at not in {0, *curve.confirmed} else None
