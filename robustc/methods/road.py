"""ROAD: Retrospective Online Adversarial Distillation.

The student learns from its own predictions of the last epoch, and from a natural peer that trains beside it.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from robustc.losses import cross_entropy, kl
from robustc.methods.base import Batch, Loss, Method, Nets, peer_of
from robustc.networks.classifier import Classifier
from robustc.recipe.method_options import RoadOptions
from robustc.recipe.schema import Train

_RISES: dict[str, Callable[[Tensor], Tensor]] = {
    "sine": lambda progress: (progress * math.pi / 2).sin(),
    "linear": lambda progress: progress,
    "fixed": torch.ones_like,
}


class Road(Method):
    options: RoadOptions
    has_memory = True

    def __init__(self, options: RoadOptions, student: Classifier, teacher: Classifier | None) -> None:
        super().__init__(options, student, teacher)
        self.peer = peer_of(student)

    def optimizer_settings(self, train: Train) -> dict[str, float]:
        usual = 0.1 if train.optimizer != "adamw" else train.peak_lr
        return {"lr": self.options.peer_lr or usual, "weight_decay": self.options.peer_weight_decay}

    def loss(self, b: Batch, x_adv: Tensor, nets: Nets) -> Loss:
        assert b.memory is not None
        o = self.options
        clean, attacked, peer = nets.student(b.x).logits, nets.student(x_adv).logits, nets.run(self.peer, b.x).logits
        mix = o.mix_max * _RISES[o.mix_schedule](b.progress)
        terms = {
            "self": cross_entropy(attacked, b.y.lerp(b.memory, mix * o.student_soft_labels)),  # equation 1
            "robust": o.beta * kl(target=clean, pred=attacked),
            # Algorithm 1 prints the detach after this whole term, which would switch it off.
            "guide": o.gamma * kl(target=peer.detach(), pred=clean),
        }
        if o.symmetric:
            terms["peer"] = cross_entropy(peer, b.y) + o.gamma * kl(target=clean.detach(), pred=peer)
        else:  # equation 2
            terms["peer"] = cross_entropy(peer, b.y.lerp(clean.detach().softmax(1), mix * o.peer_soft_labels))
        return Loss(terms, remember=attacked.detach().softmax(1))
