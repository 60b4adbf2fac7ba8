"""CRDND (Wang et al., "Adversarial Contrastive Distillation with Adaptive Denoising", 2023).

A reconstruction from the abstract; the formulas are ours. A learned class-to-class table corrects the teacher's usual
mistakes, and each of the student's predictions must pick its own image's corrected one out of the batch.
"""

import torch
from torch import Tensor, nn

from robustc.losses import contrast, cross_entropy
from robustc.methods.base import Batch, Loss, Method, Nets
from robustc.networks.classifier import Classifier
from robustc.recipe.method_options import CrdndOptions


class Crdnd(Method):
    options: CrdndOptions

    def __init__(self, options: CrdndOptions, student: Classifier, teacher: Classifier | None) -> None:
        super().__init__(options, student, teacher)
        self.correction = nn.Parameter(torch.zeros(student.spec.class_count, student.spec.class_count))

    def loss(self, b: Batch, x_adv: Tensor, nets: Nets) -> Loss:
        assert b.teacher is not None
        o, corrected = self.options, b.teacher.logits + b.teacher.logits.softmax(1) @ self.correction

        def mismatch(x: Tensor) -> Tensor:
            return contrast(nets.student(x).logits.softmax(1), corrected.detach().softmax(1), o.temperature)

        terms = {
            "clean": (1 - o.alpha) * mismatch(b.x),
            "attacked": o.alpha * mismatch(x_adv),
            "correction": cross_entropy(corrected, b.y),
        }
        return Loss(terms)
