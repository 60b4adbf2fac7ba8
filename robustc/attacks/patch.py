"""An adversarial patch (Brown et al., 2017; Karmon et al., 2018): one square of the image may become anything.

Each image gets a patch and a place of its own, which is stronger than one printed patch for every scene.
"""

import math
from dataclasses import dataclass
from types import SimpleNamespace

import torch
from torch import Tensor

from robustc.attacks.goals import log_odds_against, margin
from robustc.attacks.search import Search
from robustc.attacks.threat import Linf

USUAL_AREA = 0.05
_FIRST_STEP, _LAST_STEP, _MOMENTUM = 0.3, 0.01, 0.6


@dataclass(frozen=True)
class Patch(Linf):
    """Any change at all, within one square that covers at most `area` of the image."""

    eps: float = 1.0
    area: float = USUAL_AREA

    def side(self, height: int, width: int) -> int:
        return max(1, min(int(math.sqrt(self.area * height * width) + 1e-9), height, width))

    def project(self, x_adv: Tensor, x: Tensor) -> Tensor:
        return torch.where(self.heaviest((x_adv != x).float()), x_adv.clamp(0, 1), x)

    def heaviest(self, weights: Tensor) -> Tensor:
        """A mask of the square that holds the most of each image's `weights`."""
        side = self.side(*weights.shape[2:])
        sums = weights.sum(1).unfold(1, side, 1).sum(3).unfold(2, side, 1).sum(3)
        best = sums.flatten(1).argmax(1)
        return self.at(best // sums.shape[2], best % sums.shape[2], weights)

    def at(self, tops: Tensor, lefts: Tensor, x: Tensor) -> Tensor:
        side = self.side(*x.shape[2:])
        offsets = (
            torch.arange(n, device=x.device) - starts[:, None]
            for n, starts in ((x.shape[2], tops), (x.shape[3], lefts))
        )
        rows, columns = ((each >= 0) & (each < side) for each in offsets)
        return (rows[:, :, None] & columns[:, None, :])[:, None]


def patch(search: Search, steps: int, round_number: int) -> None:
    mask = _place(search, round_number)
    s = SimpleNamespace(mask=mask, point=torch.where(mask, torch.rand_like(search.x), search.x))
    s.velocity = torch.zeros_like(search.x)
    for step in range(steps):
        logits, _, gradient = search.gradient(margin if round_number % 2 else log_odds_against, s.point)
        gradient = gradient * s.mask
        s.velocity = _MOMENTUM * s.velocity + gradient / gradient.abs().sum((1, 2, 3), keepdim=True).clamp_min(1e-30)
        size = _LAST_STEP + (_FIRST_STEP - _LAST_STEP) * (1 + math.cos(math.pi * step / steps)) / 2
        tried, s.point = s.point, s.point.add(s.velocity.sign(), alpha=size).clamp_(0, 1)
        search.settle(tried, search.wrong(logits), s)
        if search.over:
            return
    search.settle(s.point, search.wrong(search.ask(s.point)))


def _place(search: Search, round_number: int) -> Tensor:
    """First where the gradient promises most, then in the middle, then anywhere."""
    x, threat = search.x, search.threat
    assert isinstance(threat, Patch)
    if round_number == 0:
        gradient = search.gradient(log_odds_against, x)[2]
        return threat.heaviest(torch.maximum(gradient * (1 - x), -gradient * x))
    room = (length - threat.side(*x.shape[2:]) + 1 for length in x.shape[2:])
    tops, lefts = (torch.full((len(x),), n // 2) if round_number == 1 else torch.randint(n, (len(x),)) for n in room)
    return threat.at(tops.to(x.device), lefts.to(x.device), x)
