"""Finding the normalisation of a model that does not state its own, by trying the usual ones."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from robustc.attacks.goals import logit_of
from robustc.models.hub_config import IMAGENET
from robustc.models.robustbench import CIFAR

_LEAST_LOG_CHANCE = -12  # so that no one image decides
_STANDARD_ERRORS = 2


class Normalisation(NamedTuple):
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def __str__(self) -> str:
        if set(self.mean) == {0} and set(self.std) in ({1}, {1 / 255}):
            return f"pixels from 0 to {1 / self.std[0]:.0f}"
        mean, std = (",".join(f"{each:.4g}" for each in values) for values in self)
        return f"mean {mean} and std {std}"


AS_THEY_ARE = Normalisation((0.0,), (1.0,))
_FOR_ANY = Normalisation((0.5,), (0.5,)), Normalisation((0.0,), (1 / 255,))
_USUAL = {
    1: (AS_THEY_ARE, Normalisation((0.1307,), (0.3081,)), *_FOR_ANY),  # MNIST's
    3: (AS_THEY_ARE, Normalisation(*IMAGENET), *_FOR_ANY),
}


def clearly_better(
    first: Normalisation, logits_with: Callable[[Normalisation], Tensor], labels: Tensor, channels: int, small: bool
) -> tuple[Normalisation, str] | None:
    """One that gets more images right than `first`, and fits their labels better than luck would. And the evidence."""

    def fit(candidate: Normalisation) -> tuple[int, Tensor]:
        logits = logits_with(candidate).nan_to_num(0)
        return int((logits.argmax(1) == labels).sum()), logit_of(logits.log_softmax(1), labels).clamp_min(
            _LEAST_LOG_CHANCE
        )

    others = [*_USUAL[channels], *([Normalisation(*CIFAR[10])] if small and channels == 3 else [])]
    (right, chances), better = fit(first), {}
    for candidate in (each for each in others if str(each) != str(first) and right < len(labels)):
        count, gain = (result := fit(candidate))[0], result[1] - chances
        if count > right and gain.mean() > _STANDARD_ERRORS * torch.std(gain) / len(gain) ** 0.5:
            better[candidate] = gain.mean().item(), count
    if not better:
        return None
    best = max(better, key=better.__getitem__)
    return best, f"gets {better[best][1]} of {len(labels)} images right, against {right} with {first}"
