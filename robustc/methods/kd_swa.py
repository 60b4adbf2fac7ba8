"""KD+SWA (Chen et al., "Robust Overfitting May Be Mitigated by Properly Learned Smoothening", 2021)."""

from torch import Tensor

from robustc.losses import cross_entropy, softened_kl
from robustc.methods.base import Batch, Loss, Method, Nets
from robustc.networks.classifier import Net
from robustc.recipe.method_options import KdSwaOptions


class KdSwa(Method):
    options: KdSwaOptions
    uses_clean_teacher = False
    average = "swa"

    def loss(self, b: Batch, x_adv: Tensor, nets: Nets) -> Loss:
        assert nets.teacher is not None and nets.natural is not None
        o, attacked = self.options, nets.student(x_adv).logits

        def distance_to(teacher: Net) -> Tensor:
            return softened_kl(target=teacher(x_adv).logits, pred=attacked, temperature=o.temperature)

        terms = {
            "attacked": o.label_weight * cross_entropy(attacked, b.y),
            "teacher": o.teacher_weight * distance_to(nets.teacher),
            "natural": o.natural_weight * distance_to(nets.natural),
        }
        return Loss(terms)
