"""One attack on one image, ending in pixels that an 8-bit file holds exactly."""

from contextlib import suppress
from types import SimpleNamespace

import torch
from torch import Tensor

from robustc.attacks.catalog import named_attack
from robustc.attacks.corruptions import corrupted
from robustc.attacks.search import Logits, Search, Victim
from robustc.attacks.threat import Threat
from robustc.hardware import reseed
from robustc.models.model import Model
from robustc.norms import norm_of
from robustc.suites import DEFAULT_SUITE, SUITES
from robustc_app.settings import ATTACKS, CORRUPTION, STRONG, Settings

_SHRINK = 0.98
_PLENTY_OF_HARM = 7  # in logits: a wrong class is then a thousand times as likely as the right one


class AbandonedError(Exception):
    """No one waits for the result any longer."""


class _HarmedEnoughError(Exception):
    """Further steps would change nothing that the page shows."""


class _ToTheEnd(Search):
    """An evaluation stops at the boundary, where every model is unsure. The demo lets the attack run on."""

    def settle(self, x_adv: Tensor, wrong: Tensor, state: SimpleNamespace | None = None) -> None:
        self.fooled |= wrong.any()  # so that no further try begins


class _Attempt:
    """Stands between the attacks and the model. It rounds each image to 8 bits, and keeps the most harmful."""

    def __init__(self, model: Logits, x: Tensor, label: int, settings: Settings) -> None:
        self._model, self._x, self._label, self._settings = model, x, label, settings
        self.best, self.harm = x, -torch.inf  # above 0, the attack has won

    def run(self, name: str, round_number: int = 0) -> None:
        """It does nothing once an earlier attack has won."""
        labels = torch.tensor([self._label if self._settings.target is None else 0], device=self._x.device)
        search = _ToTheEnd(Victim(self.ask, self.ask, self.ask), self._settings.threat, self._x, labels)
        if self.harm <= 0:
            named_attack(name).run(search, round_number)

    def ask(self, x_adv: Tensor) -> Tensor:
        if self._settings.abandoned.is_set():
            raise AbandonedError
        rounded, target = _in_8_bits(x_adv.detach(), self._x, self._settings.threat), self._settings.target
        logits = self._model(rounded + (x_adv - x_adv.detach()))
        if target is None:
            harm = _rest(logits, self._label).amax() - logits[0, self._label]
        else:
            harm = logits[0, target] - _rest(logits, target).amax()
            # As two classes, "any other" and the target, so that leaving the first is reaching the second.
            logits = torch.stack([_rest(logits, target).logsumexp(1), logits[:, target]], 1)
        if harm > self.harm:
            self.best, self.harm = rounded, harm.item()
        if harm > _PLENTY_OF_HARM:
            raise _HarmedEnoughError
        return logits


def attack_image(model: Model, x: Tensor, label: int, settings: Settings) -> Tensor:
    """The most harmful image that the attack met."""
    reseed(model.device, settings.seed)
    if not getattr(settings, settings.dial):
        return x
    if settings.attack == CORRUPTION:
        return corrupted(x, settings.corruption, settings.severity)
    if not settings.threat.eps:  # under one level
        return x
    assert model.gradients is not None
    attempt, kind = _Attempt(model.gradients, x, label, settings), ATTACKS[settings.attack]
    with suppress(_HarmedEnoughError):
        if settings.attack == STRONG:
            for name in ("pgd-20", *SUITES[DEFAULT_SUITE]):
                attempt.run(name)
        else:
            for place in range(named_attack(kind).rounds):  # only a patch has more than one
                attempt.run(kind if kind == "fgsm" else f"{kind}-{settings.steps}", place)
    return attempt.best


def _rest(logits: Tensor, left_out: int) -> Tensor:
    return torch.cat([logits[:, :left_out], logits[:, left_out + 1 :]], 1)


def _in_8_bits(x_adv: Tensor, x: Tensor, threat: Threat) -> Tensor:
    levels = (threat.project(x_adv.nan_to_num(0), x) - x) * 255
    # Rounding can lengthen it, unless the budget is a whole number of levels for each pixel.
    while not norm_of(threat.norm).per_pixel and threat.length(levels.round()) > threat.eps * 255:
        levels *= _SHRINK
    return ((x * 255).round() + levels.round()).div_(255)
