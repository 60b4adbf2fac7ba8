"""Targeted attacks of growing length, each made only where the one before left hope of success.

Hope rests on the gain that the gradient still promises within the budget (Wang et al., "On the Convergence and
Robustness of Adversarial Training", 2019), and on how much one start's result differs from another's. So a model gets
more effort if attacks on it converge slowly, or get stuck.
"""

import math
from types import SimpleNamespace

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from robustc.attacks.goals import logit_of
from robustc.attacks.search import Search

_SHORT_STEPS = (2, 8, 8, *[25] * 8)
_BLOTCHES_ACROSS = (1, 4, 2, 8)  # by turns
_TIMES_PROMISED, _TIMES_SPREAD, _LUCK = 3, 2, 1.5  # luck, over the number of steps, is a share of the gain so far
_MOMENTUM = 0.5


def screen(search: Search, steps: int, targets: int) -> None:
    """A try is an image and an aim: one of its likeliest wrong classes or, as the last aim, all the others."""
    logits, labels = search.ask(search.x), search.labels
    ranks = logits.scatter(1, labels[:, None], -torch.inf).argsort(1, descending=True).argsort(1)
    aims = torch.arange(min(targets + 1, logits.shape[1] - 1), device=labels.device)
    aims, rows = torch.cartesian_prod(aims, torch.arange(len(labels), device=labels.device)).T
    aimed_at = ranks.clamp_max(targets).scatter(1, labels[:, None], -1)[rows] == aims[:, None]
    clean = _lead(logits[rows], labels[rows], aimed_at)
    best, promised, spread = clean.clone(), *clean.new_zeros(2, len(rows))
    hopeful = torch.ones_like(rows, dtype=torch.bool)
    for stage, length in enumerate([*(each for each in _SHORT_STEPS if 3 * each <= steps), steps]):
        waiting = hopeful.nonzero()[:, 0]
        while len(waiting := waiting[~search.fooled[rows[waiting]]]):
            tries, waiting = waiting[: len(labels)], waiting[len(labels) :]
            reached, promised[tries] = _climb(search, rows[tries], aimed_at[tries], length, stage)
            if stage:  # as a share of the gain
                gain = best[tries].fmax(reached) - clean[tries]
                spread[tries] = ((reached - best[tries]).abs() / gain).clamp_max(1).nan_to_num(0)
            best[tries] = best[tries].fmax(reached)
        if not (hopeful := hopeful & ~search.fooled[rows]).any():
            return
        # Two starts may agree by chance, so each try is allowed the spread that the others show.
        luck = _LUCK / length + _TIMES_SPREAD * spread.clamp_min(spread[hopeful].float().quantile(0.75))
        hopeful &= ~(best + _TIMES_PROMISED * promised + luck * (best - clean) < 0)  # NaN is no reason to stop


def _lead(logits: Tensor, labels: Tensor, aimed_at: Tensor) -> Tensor:
    return logits.masked_fill(~aimed_at, -torch.inf).logsumexp(1) - logit_of(logits, labels)


def _blotched(search: Search, across: int) -> Tensor:
    """A network averages fine noise away, so starts made of it all lead to much the same place. Blotches do not."""
    x, threat = search.x, search.threat
    blotches = interpolate(x.new_empty(*x.shape[:2], across, across).normal_(), x.shape[2:], mode="bilinear")
    return threat.project(x.add(threat.direction(blotches), alpha=threat.eps), x)


def _climb(whole: Search, rows: Tensor, aimed_at: Tensor, steps: int, stage: int) -> tuple[Tensor, Tensor]:
    """The best lead of each try, and what more the gradient promised at the end."""
    count, threat = len(rows), whole.threat
    place = torch.arange(min(whole.usual_size(count), len(whole.x)), device=rows.device)
    search, reached, promised = whole.part(rows[place % count]), *whole.x.new_full((2, len(place)), -torch.inf)
    start = _blotched(search, _BLOTCHES_ACROSS[stage % len(_BLOTCHES_ACROSS)]) if stage else search.x
    s = SimpleNamespace(point=start, velocity=torch.zeros_like(start), aimed_at=aimed_at[place % count], place=place)
    for step in range(steps + 1):
        tried = s.point
        logits, lead, gradient = search.gradient(lambda logits, labels: _lead(logits, labels, s.aimed_at), tried)
        reached[s.place] = reached[s.place].fmax(lead)
        if step < steps:
            s.velocity = gradient.add_(s.velocity, alpha=_MOMENTUM)
            length = threat.eps * (1 + math.cos(math.pi * step / steps))
            s.point = threat.project(tried.add(threat.direction(s.velocity), alpha=length), search.x)
        else:
            corner = threat.project(search.x.add(threat.direction(gradient), alpha=threat.eps), search.x)
            promised[s.place] = ((corner - tried) * gradient).sum((1, 2, 3)).clamp_min(0)
        search.settle(tried, search.wrong(logits), s)
        if search.over:
            break
    return reached[:count], promised[:count]
