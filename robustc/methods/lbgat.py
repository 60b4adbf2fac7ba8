"""LBGAT (Cui et al., "Learnable Boundary Guided Adversarial Training", 2021).

The student's logits on attacked images and a natural peer's on clean ones are pulled towards each other.
"""

from torch import Tensor

from robustc.losses import cross_entropy, kl
from robustc.methods.base import Batch, Loss, Nets, peer_of
from robustc.methods.trades import Trades
from robustc.networks.classifier import Classifier
from robustc.recipe.method_options import TradesOptions


class Lbgat(Trades):
    def __init__(self, options: TradesOptions, student: Classifier, teacher: Classifier | None) -> None:
        super().__init__(options, student, teacher)
        self.peer = peer_of(student)

    def loss(self, b: Batch, x_adv: Tensor, nets: Nets) -> Loss:
        clean, attacked, peer = nets.student(b.x).logits, nets.student(x_adv).logits, nets.run(self.peer, b.x).logits
        terms = {
            "guide": (attacked - peer).square().mean(1),
            "peer": cross_entropy(peer, b.y),
            "robust": self.options.beta * kl(target=clean, pred=attacked),
        }
        return Loss(terms)
