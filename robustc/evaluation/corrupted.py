"""Accuracy with no attacker: in other light, and under each common corruption."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from robustc.accuracy import share
from robustc.attacks.corruptions import CORRUPTIONS, SEVERITIES, corrupted
from robustc.attacks.light import LIGHTS, in_light
from robustc.attacks.search import predicted
from robustc.console import progress
from robustc.data.batches import in_order
from robustc.data.listing import Split
from robustc.hardware import reseed
from robustc.models.model import Model

Accuracies = dict[str, dict[str, float]]  # by name and severity


def in_other_light(model: Model, images: Split, label: str = "") -> dict[str, float]:
    with progress(f"{label}other light", len(LIGHTS) * len(images)) as advance:
        return {name: _accuracy(model, images, partial(in_light, name=name), advance) for name in LIGHTS}


def under_corruptions(model: Model, images: Split, seed: int, label: str = "") -> Accuracies:
    accuracies: Accuracies = {name: {} for name in CORRUPTIONS}
    with progress(f"{label}corruptions", len(CORRUPTIONS) * len(SEVERITIES) * len(images)) as advance:
        for name in CORRUPTIONS:
            for severity in SEVERITIES:
                reseed(model.device, seed, severity)
                change = partial(corrupted, name=name, severity=severity)
                accuracies[name][str(severity)] = _accuracy(model, images, change, advance)
    return accuracies


@torch.no_grad()
def _accuracy(model: Model, images: Split, change: Callable[[Tensor], Tensor], advance: Callable[[int], None]) -> float:
    right = 0
    for x, labels, _ in in_order(images, model.batch_size, model.device):
        right += int((predicted(model.query(change(x))) == labels).sum())
        advance(len(x))
    return share(right, len(images))
