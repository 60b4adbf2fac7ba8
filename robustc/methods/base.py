"""What a method is given, and what it has to say. The trainer does the rest."""

import copy
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

from torch import Tensor, nn

from robustc.attacks.threat import Score
from robustc.losses import cross_entropy
from robustc.networks.build import build
from robustc.networks.classifier import Classifier, Net, Output
from robustc.recipe.method_options import MethodOptions
from robustc.recipe.schema import Train


class Batch(NamedTuple):
    x: Tensor  # clean pixels in [0, 1]
    y: Tensor  # labels, as class probabilities
    progress: Tensor  # finished epochs over all epochs
    teacher: Output | None = None  # on the clean pixels
    memory: Tensor | None = None  # what the method last remembered of these images; at first their labels
    elapsed: Tensor | None = None  # finished steps over all steps


class Nets(NamedTuple):
    """Within one loss, a network asked twice about the same tensor runs once."""

    student: Net  # frozen and in eval mode for the attack, live for the loss
    teacher: Net | None
    run: Callable[[Classifier, Tensor], Output]  # runs a method's own network as the student is run
    natural: Net | None = None  # the student's architecture, trained beforehand without attacks


class Loss(NamedTuple):
    terms: dict[str, Tensor]  # weighted; the trainer averages each and adds them up
    remember: Tensor | None = None


class Method(nn.Module):
    """Its parameters are trained beside the student's, and saved in checkpoints."""

    Options: ClassVar[type[MethodOptions]] = MethodOptions  # a plug-in's; robustc's own are in METHOD_OPTIONS
    has_memory: ClassVar[bool] = False
    uses_clean_teacher: ClassVar[bool] = True  # False saves a pass, and leaves `Batch.teacher` empty
    average: ClassVar[str] = "none"  # unless train.average says otherwise

    def __init__(self, options: Any, student: Classifier, teacher: Classifier | None) -> None:
        super().__init__()
        self.options = options

    @staticmethod
    def check(student: Classifier) -> None:
        """Raise InputError if the method cannot train this network."""

    def optimizer_settings(self, train: Train) -> dict[str, float]:
        """Where this method's own parameters differ from the recipe's `lr` and `weight_decay`."""
        return {}

    def objective(self, b: Batch, nets: Nets) -> Score:
        """What the attack maximises: cross-entropy, unless the method says otherwise."""
        return lambda x_adv: cross_entropy(nets.student(x_adv).logits, b.y)

    def before_attack_step(self, b: Batch, x_adv: Tensor) -> Tensor:
        return x_adv

    def loss(self, b: Batch, x_adv: Tensor, nets: Nets) -> Loss:
        raise NotImplementedError


def peer_of(student: Classifier) -> Classifier:
    """A second network like it: from the same pretrained weights, or else from other random ones."""
    return copy.deepcopy(student) if student.spec.started_from else build(student.spec)
