"""One attack on one image, ending in pixels that an 8-bit file holds exactly."""

from types import SimpleNamespace

import torch
from torch import Tensor

from robustc.attacks.catalog import named_attack
from robustc.attacks.corruptions import corrupted
from robustc.attacks.search import Search, Victim
from robustc.attacks.threat import Threat
from robustc.hardware import reseed
from robustc.models.model import Model
from robustc.norms import norm_of
from robustc_app.settings import ATTACKS, CORRUPTION, Settings

_SHRINK = 0.98


class AbandonedError(Exception):
    """No one waits for the result any longer."""


class _ToTheEnd(Search):
    """An evaluation stops at the boundary, where every model is unsure. The demo lets the attack run on."""

    def settle(self, x_adv: Tensor, wrong: Tensor, state: SimpleNamespace | None = None) -> None:
        pass


def attack_image(model: Model, x: Tensor, label: int, settings: Settings) -> Tensor:
    """The most harmful image that the attack met. Every image that it tries is first rounded to 8 bits."""
    reseed(model.device, settings.seed)
    if not getattr(settings, settings.dial):
        return x
    if settings.attack == CORRUPTION:
        return corrupted(x, settings.corruption, settings.severity)
    differentiable, threat = model.gradients, settings.threat
    assert differentiable is not None
    best, most_harm = x, -torch.inf

    def watched(x_adv: Tensor) -> Tensor:
        nonlocal best, most_harm
        if settings.abandoned.is_set():
            raise AbandonedError
        rounded = _in_8_bits(x_adv.detach(), x, threat)
        logits = differentiable(rounded + (x_adv - x_adv.detach()))
        if settings.target is None:
            harm = _rest(logits, label).amax() - logits[0, label]
        else:
            harm = logits[0, settings.target] - _rest(logits, settings.target).amax()
            # As two classes, "any other" and the target, so that leaving the first is reaching the second.
            logits = torch.stack([_rest(logits, settings.target).logsumexp(1), logits[:, settings.target]], 1)
        if harm > most_harm:
            best, most_harm = rounded, harm.item()
        return logits

    if threat.eps:
        labels = torch.tensor([label if settings.target is None else 0], device=x.device)
        kind = ATTACKS[settings.attack]
        attack = named_attack(kind if kind == "fgsm" else f"{kind}-{settings.steps}")
        for place in range(attack.rounds):  # only a patch has more than one
            if most_harm <= 0:
                attack.run(_ToTheEnd(Victim(watched, watched, watched), threat, x, labels), place)
    return best


def _rest(logits: Tensor, left_out: int) -> Tensor:
    return torch.cat([logits[:, :left_out], logits[:, left_out + 1 :]], 1)


def _in_8_bits(x_adv: Tensor, x: Tensor, threat: Threat) -> Tensor:
    levels = (threat.project(x_adv.nan_to_num(0), x) - x) * 255
    # Rounding can lengthen it, unless the budget is a whole number of levels for each pixel.
    while not norm_of(threat.norm).per_pixel and threat.length(levels.round()) > threat.eps * 255:
        levels *= _SHRINK
    return ((x * 255).round() + levels.round()).div_(255)
