"""Finding the normalisation of a model that does not state its own, by trying the usual ones."""

from collections.abc import Callable

import torch
from torch import Tensor

from robustc.attacks.corruptions import LARGEST_THUMBNAIL
from robustc.attacks.goals import logit_of
from robustc.networks.hub_config import IMAGENET
from robustc.networks.robustbench import CIFAR
from robustc.preprocessing import Normalisation, Preprocessing

_LEAST_LOG_CHANCE = -12  # so that no one image decides
_STANDARD_ERRORS = 2
_FOR_ANY = Normalisation(), Normalisation((0.5,), (0.5,)), Normalisation((0.0,), (1 / 255,))
_MNIST = Normalisation((0.1307,), (0.3081,))
_CAFFE = Normalisation((123.68 / 255, 116.779 / 255, 103.939 / 255), (1 / 255,) * 3, bgr=True)  # and Keras's ResNets


def clearly_better(
    stated: Preprocessing, logits_with: Callable[[Normalisation], Tensor], labels: Tensor, side: int
) -> tuple[Normalisation, str] | None:
    """One that gets more images right, and fits their labels better than luck would. And the evidence."""
    if not len(labels):
        return None

    def fit(candidate: Normalisation) -> tuple[int, Tensor]:
        logits = logits_with(candidate).nan_to_num(0)
        chances = logit_of(logits.log_softmax(1), labels).clamp_min(_LEAST_LOG_CHANCE)
        return int((logits.argmax(1) == labels).sum()), chances

    first, better = stated.normalisation, {}
    right, chances = fit(first)
    for candidate in (each for each in _usual(stated, side) if str(each) != str(first) and right < len(labels)):
        count, gain = (result := fit(candidate))[0], result[1] - chances
        if count > right and gain.mean() > _STANDARD_ERRORS * torch.std(gain) / len(gain) ** 0.5:
            better[candidate] = gain.mean().item(), count
    if not better:
        return None
    best = max(better, key=better.__getitem__)
    return best, f"gets {better[best][1]} of {len(labels)} images right, against {right} with {first}"


def _usual(stated: Preprocessing, side: int) -> list[Normalisation]:
    if stated.channels == 1:
        return [*_FOR_ANY, _MNIST]
    usual = [*_FOR_ANY, Normalisation(*IMAGENET), *[Normalisation(*CIFAR[10])] * (side <= LARGEST_THUMBNAIL)]
    if (bgr := stated.normalisation.bgr) is None:
        return [*usual, _CAFFE, stated.normalisation._replace(bgr=True)]
    return [each._replace(bgr=bgr) for each in (*usual, _CAFFE)]
