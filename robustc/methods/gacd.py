"""GACD (Bai et al., "Guided Adversarial Contrastive Distillation for Robust Students", 2023).

A reconstruction from the abstract; the formulas are ours. The teacher's features anchor the student's attacked ones,
against those of other classes. An image counts as much as the teacher is right about it.
"""

import torch
from torch import Tensor, nn

from robustc.losses import confidence, contrast, cross_entropy
from robustc.methods.base import Batch, Loss, Method, Nets
from robustc.networks.classifier import Classifier
from robustc.recipe.method_options import GacdOptions


class Gacd(Method):
    options: GacdOptions

    def __init__(self, options: GacdOptions, student: Classifier, teacher: Classifier | None) -> None:
        super().__init__(options, student, teacher)
        assert teacher is not None
        self.head = nn.Linear(student.feature_count(), teacher.feature_count())

    def loss(self, b: Batch, x_adv: Tensor, nets: Nets) -> Loss:
        assert b.teacher is not None
        o, attacked, labels = self.options, nets.student(x_adv), b.y.argmax(1)
        classmates = (labels[:, None] == labels) & ~torch.eye(len(labels), dtype=torch.bool, device=labels.device)
        mismatch = contrast(b.teacher.features, self.head(attacked.features), o.temperature, ignored=classmates)
        terms = {
            "attacked": cross_entropy(attacked.logits, b.y),
            "contrast": o.gamma * confidence(b.teacher.logits, b.y) * mismatch,
        }
        return Loss(terms)
