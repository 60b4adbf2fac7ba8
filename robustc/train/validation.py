"""The check on held-out training images after each epoch. The test images play no part in it."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from robustc.attacks.pgd import pgd
from robustc.data.batches import gather
from robustc.data.listing import Split
from robustc.networks.classifier import evaluating
from robustc.train.step import Learner

PGD_STEPS = 10
# In percentage points; both are far beyond what noise or ordinary overfitting gives.
_COLLAPSE, _SINGLE_STEP_GAP = 15, 25
_ABOVE_TRIVIAL = 10


def validate(learner: Learner, images: Split) -> dict[str, float]:
    """Accuracies of the fp32 student. The attack takes its gradients where training does."""
    target, student = learner.attack_target(), learner.student
    attacks = {"val_clean": 0, "val_robust": PGD_STEPS if learner.threat.eps else 0}
    if learner.recipe.method.uses_attack and learner.recipe.attack.steps == 1:
        attacks["val_single_step"] = 1
    correct = torch.zeros(len(attacks), device=learner.execution.device)
    weights, options = _weights(images, learner.recipe.data.balance).to(correct.device), learner.recipe.train
    batch_size = min(options.batch_size, options.micro_batch_size or options.batch_size)
    group = learner.execution.group
    for start in range(group.rank * batch_size, len(images), group.size * batch_size):
        count = min(batch_size, len(images) - start)
        # A GPU is quicker to repeat some images than to prepare its kernels for a short batch.
        padded = np.resize(start + np.arange(count), batch_size if correct.device.type == "cuda" else count)
        x, labels, rows = gather(images, padded, correct.device)
        x = x.contiguous(memory_format=learner.execution.layout)

        def score(x_adv: Tensor, labels: Tensor = labels) -> Tensor:
            return cross_entropy(target(x_adv).logits, labels, reduction="none")

        tried = [pgd(score, x, learner.threat, steps) if steps else x for steps in attacks.values()]
        with torch.no_grad(), evaluating(student):
            right = torch.stack([student(pixels).argmax(1) == labels for pixels in tried])
        correct += ((right & right[0]) * weights[rows])[:, :count].sum(1)
    group.average([correct])
    return {
        name: round(100 * group.size * count / len(images), 2)
        for name, count in zip(attacks, correct.tolist(), strict=True)
    }


def _weights(images: Split, balance: bool) -> Tensor:
    """They average 1. With `balance`, each class counts alike."""
    if not balance:
        return torch.ones(len(images))
    labels = torch.from_numpy(images.labels)
    weights = 1 / labels.bincount()[labels]
    return weights / weights.mean()


def trivial_accuracy(images: Split, balance: bool) -> float:
    """Of always giving the commonest class, weighted as `validate` weighs."""
    return 100 * float(torch.from_numpy(images.labels).bincount(_weights(images, balance)).max()) / len(images)


def merit(epoch: dict[str, Any], robust_method: bool) -> tuple[float, ...]:
    """What makes one epoch better than another. Of equals, the later wins."""
    return (epoch["val_robust"] if robust_method else 0, epoch["val_clean"], epoch["epoch"])


def overfitting_warning(history: list[dict[str, Any]], trivial: float = 0) -> str | None:
    """Catastrophic overfitting: accuracy under PGD collapses while the model otherwise looks well.

    A model that gives one answer to everything has the `trivial` accuracy under any attack. Losing that is learning.
    """
    now, best = history[-1], max(history, key=lambda epoch: epoch["val_robust"])
    fell = now["val_robust"] < min(best["val_robust"] / 2, best["val_robust"] - _COLLAPSE)
    if fell and best["val_clean"] > trivial + _ABOVE_TRIVIAL and now["val_clean"] > best["val_clean"] - _COLLAPSE:
        sign = f"fell from {best['val_robust']:.1f}% to {now['val_robust']:.1f}% while clean accuracy held"
    elif now.get("val_single_step", 0) > now["val_robust"] + _SINGLE_STEP_GAP:
        sign = f"is {now['val_robust']:.1f}%, against {now['val_single_step']:.1f}% under one step"
    else:
        return None
    return (
        f"Catastrophic overfitting in epoch {now['epoch']}: accuracy under PGD {sign}. "
        "With train.keep=best, a better epoch is kept. To avoid it, train with attack.name=pgd and more attack.steps."
    )
