"""Accuracy under each common corruption."""

import statistics

import torch

from robustc.attacks.corruptions import CORRUPTIONS, SEVERITIES, corrupted
from robustc.attacks.search import predicted
from robustc.console import progress
from robustc.data.batches import in_order
from robustc.data.splits import Split
from robustc.evaluation.eval_model import EvalModel
from robustc.evaluation.statistics import share
from robustc.hardware import reseed

Accuracies = dict[str, dict[str, float]]  # by name and severity


@torch.no_grad()
def under_corruptions(model: EvalModel, images: Split, seed: int, label: str = "") -> Accuracies:
    accuracies: Accuracies = {name: {} for name in CORRUPTIONS}
    with progress(f"{label}corruptions", len(CORRUPTIONS) * len(SEVERITIES) * len(images)) as advance:
        for name in CORRUPTIONS:
            for severity in SEVERITIES:
                reseed(model.device, seed, severity)
                right = 0
                for x, labels, _ in in_order(images, model.batch_size, model.device):
                    right += int((predicted(model.victim.query(corrupted(x, name, severity))) == labels).sum())
                    advance(len(x))
                accuracies[name][str(severity)] = share(right, len(images))
    return accuracies


def mean_of(accuracies: Accuracies, name: str | None = None) -> float:
    """Over the severities of one corruption, or of all."""
    rows = [accuracies[name]] if name else accuracies.values()
    return round(statistics.mean(accuracy for row in rows for accuracy in row.values()), 2)
