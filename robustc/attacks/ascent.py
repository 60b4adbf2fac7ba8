"""Fixed-step attacks: FGSM (Goodfellow et al., 2015), PGD (Madry et al., 2018) and MIM (Dong et al., 2018)."""

from types import SimpleNamespace

import torch

from robustc.attacks.search import Goal, Search


def ascend(
    search: Search,
    goal: Goal,
    steps: int,
    step_size: float,
    *,
    random_start: bool = False,
    momentum: bool = False,
    transfer: bool = False,
    noisy: bool = False,
) -> None:
    """`step_size` is a share of the budget. A transfer attack shows the victim nothing but its last point.

    `noisy` takes each gradient at a random point nearby, so that momentum averages out whatever is rough or random in
    it: expectation over transformation (Athalye et al., 2018).
    """
    threat, x = search.threat, search.x
    s = SimpleNamespace(point=(x + threat.noise(x)).clamp_(0, 1) if random_start else x, velocity=torch.zeros_like(x))
    for _ in range(steps):
        near = (s.point + threat.noise(s.point) / 2).clamp_(0, 1) if noisy else s.point
        logits, _, gradient = search.gradient(goal, near, search.victim.source if transfer else None)
        if momentum:
            length = gradient.abs().sum((1, 2, 3), keepdim=True).clamp_min(torch.finfo(gradient.dtype).tiny)
            gradient = s.velocity = s.velocity + gradient / length
        tried = s.point
        s.point = threat.project(tried.add(threat.direction(gradient), alpha=step_size * threat.eps), search.x)
        search.settle(tried, search.wrong(logits) & (not transfer), s)
        if search.over:
            return
    search.settle(s.point, search.wrong(search.ask(s.point)))
