"""A short targeted APGD that notes how near it came, so that the long one need run only where it may succeed."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from robustc.attacks.apgd import apgd
from robustc.attacks.goals import margin, targeted_dlr
from robustc.attacks.search import Search

_MOST_LEFT = 0.2  # of the clean image's margin


def screen(search: Search, steps: int) -> None:
    search.victim = replace(search.victim, gradients=search.victim.rough_gradients or search.victim.gradients)

    def goal(logits: Tensor, labels: Tensor) -> Tensor:
        search.note_margins(-margin(logits.detach(), labels))
        return targeted_dlr(logits, labels, search.targets)

    apgd(search, goal, steps)


def worth_finishing(margins_left: np.ndarray, clean_margins: np.ndarray) -> np.ndarray:
    """An image that was never screened has NaN left, and is worth it."""
    return ~(margins_left > _MOST_LEFT * clean_margins)
