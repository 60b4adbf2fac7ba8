"""Classifiers that are fitted in a second, to learn what a data set's classes depend on before anything is trained."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from robustc.train.linear_probe import spread_of

_PENALTY = 0.1
_THUMBNAIL, _DIRECTIONS, _CELLS = 32, 8, 4
_STANDARD_ERRORS = 2.5
_LEAST_LOSS_OF_A_CLASS, _LEAST_LOSS_OF_ALL = 0.25, 0.1


def edges(x: Tensor) -> Tensor:
    """How much of each part of an image grows brighter in each direction. Mirroring changes this."""
    grey = x.mean(1, keepdim=True).cpu()  # Apple's GPU pools only by whole numbers
    grey = functional.adaptive_avg_pool2d(grey, min(x.shape[2], _THUMBNAIL))
    down, across = torch.gradient(grey, dim=(2, 3))
    angles = torch.arange(_DIRECTIONS).to(grey).view(-1, 1, 1) * (2 * math.pi / _DIRECTIONS)
    # Each direction keeps only the slopes that are within 45 degrees of it.
    slopes = (across * angles.cos() + down * angles.sin() - math.sqrt(0.5) * across.hypot(down)).relu()
    parts = [functional.adaptive_avg_pool2d(slopes, cells).flatten(1) * (_CELLS / cells) for cells in (1, _CELLS)]
    return functional.normalize(torch.cat(parts, 1).sqrt())


def colours(x: Tensor) -> Tensor:
    """Each channel's mean and spread. Light changes these."""
    return torch.cat(torch.std_mean(x, (2, 3)), 1)


def right_when_left_out(features: Sequence[Tensor], labels: Tensor, asked: Sequence[Tensor] | None = None) -> Tensor:
    """Whether each image is classified correctly by kernel ridge regression on all the others.

    Each kind of `features` counts alike. The leave-one-out answers have a closed form, so there is one fit.
    `asked` are the features of another view of each image, which is then the one to be classified.
    """

    def likeness(views: Sequence[Tensor]) -> Tensor:
        pairs = zip(views, features, strict=True)
        apart = (torch.cdist(a.double(), b.double()) / (spread_of(b) * math.sqrt(2 * b.shape[1])) for a, b in pairs)
        return torch.stack([torch.exp(-each.square()) for each in apart]).mean(0)

    fitted = likeness(features)
    inverse = torch.linalg.inv(fitted + _PENALTY / len(features) * torch.eye(len(labels)))
    weights, kernel = inverse @ functional.one_hot(labels).double(), likeness(asked) if asked else fitted
    own_share = (kernel * inverse).sum(1) / inverse.diagonal()
    return (kernel @ weights - own_share[:, None] * weights).argmax(1) == labels


def clearly_worse(before: Tensor, after: Tensor, least: float) -> bool:
    """By at least that share of the images, and by more than chance explains (McNemar's test)."""
    lost, gained = int((before & ~after).sum()), int((after & ~before).sum())
    return lost - gained > max(least * len(before), _STANDARD_ERRORS * math.sqrt(lost + gained))


def harmed(before: Tensor, after: Tensor, labels: Tensor) -> Tensor | None:
    """The images that a change has made much harder: all, or those of some classes, as two road signs among forty."""
    if clearly_worse(before, after, _LEAST_LOSS_OF_ALL):
        return torch.ones_like(before)
    classes = [labels == label for label in labels.unique()]
    hurt = [rows for rows in classes if clearly_worse(before[rows], after[rows], _LEAST_LOSS_OF_A_CLASS)]
    return torch.stack(hurt).any(0) if hurt else None
