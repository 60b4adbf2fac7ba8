"""STARSHIP (Dong et al., "Adversarially Robust Distillation by Reducing the Student-Teacher Variance Gap", 2024).

A reconstruction from the paper's supplement, which lacks the main equations. docs/methods.md lists our choices.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, mse_loss, normalize

from robustc.attacks.threat import Score, input_gradient
from robustc.losses import centred_gram, covariance, gram, kl, logits_of, signed_power
from robustc.methods.base import Batch, Loss, Method, Nets
from robustc.networks.classifier import Classifier
from robustc.recipe.method_options import StarshipOptions

Statistic = Callable[[Tensor, Tensor], Tensor]
Pair = list[Tensor]  # of the clean images, then of the attacked ones


class Starship(Method):
    options: StarshipOptions

    def __init__(self, options: StarshipOptions, student: Classifier, teacher: Classifier | None) -> None:
        super().__init__(options, student, teacher)
        assert teacher is not None
        self.head = nn.Linear(student.feature_count(), teacher.feature_count())

    def corrected(self, logits: Tensor, b: Batch) -> Tensor:
        """The teacher's answer, moved towards the label. For an image with no label, `b.y` is that answer itself."""
        share = self.options.label_share
        return logits_of(logits.softmax(1).lerp(b.y, share)) if share else logits

    def target(self, b: Batch, x_adv: Tensor, nets: Nets) -> Tensor:
        """The logits that the student should give on the attacked images."""
        assert b.teacher is not None
        return self.corrected(b.teacher.logits, b)

    def objective(self, b: Batch, nets: Nets) -> Score:
        return lambda x_adv: kl(target=self.target(b, x_adv, nets), pred=nets.student(x_adv).logits)

    def loss(self, b: Batch, x_adv: Tensor, nets: Nets) -> Loss:
        assert b.teacher is not None
        o, teacher = self.options, b.teacher._replace(logits=self.corrected(b.teacher.logits, b))
        clean, attacked = nets.student(b.x if o.clean_pass else x_adv), nets.student(x_adv)
        features = [clean.features, attacked.features]
        predictions = [clean.logits.softmax(1), attacked.logits.softmax(1)]
        teacher_covariance = self.normalised(covariance, teacher.features)
        likeness = centred_gram if o.gram_centred else gram

        divergences = [
            kl(target=teacher.logits, pred=clean.logits),
            kl(target=self.target(b, x_adv, nets).detach(), pred=attacked.logits),
        ]
        terms = {"predictions": o.prediction_weight * self.mix(divergences)}
        aligning = o.statistics == "align"
        if o.covariance_weight:
            compared = [self.head(part) for part in features] if aligning else features
            goal = teacher_covariance if aligning else 0
            terms["covariance"] = o.covariance_weight * self.gap(covariance, compared, goal)
        if o.gram_weight:
            goal = self.normalised(likeness, teacher.logits.softmax(1)) if aligning else 0
            terms["gram"] = o.gram_weight * self.gap(likeness, predictions, goal)
        if o.within_weight and o.clean_pass:
            terms["within"] = o.within_weight * (self.within(covariance, features) + self.within(likeness, predictions))
        if o.head_weight:
            terms["head"] = o.head_weight * self.head_loss(features, teacher.features, teacher_covariance)
        return Loss(terms)

    def mix(self, pair: Pair) -> Tensor:
        return (1 - self.options.beta) * pair[0] + self.options.beta * pair[1]

    def normalised(self, statistic: Statistic, first: Tensor, second: Tensor | None = None) -> Tensor:
        return signed_power(statistic(first, first if second is None else second), self.options.power)

    def gap(self, statistic: Statistic, pair: Pair, goal: Tensor | float) -> Tensor:
        """How far the student's statistic is from the goal: the teacher's, or zero."""
        return self.mix([(self.normalised(statistic, part) - goal).square().mean() for part in pair])

    def within(self, statistic: Statistic, pair: Pair) -> Tensor:
        """Pull the other three blocks of the joint statistic of [clean, attacked] towards the clean one."""
        blocks = {
            "clean": self.normalised(statistic, pair[0]),
            "cross": self.normalised(statistic, *pair),
            "attacked": self.normalised(statistic, pair[1]),
        }
        if (blocked := self.options.within_blocked) in blocks:
            blocks[blocked] = blocks[blocked].detach()
        # The two cross blocks are transposes and the clean block is symmetric, so they are equally far from it.
        return 2 * mse_loss(blocks["cross"], blocks["clean"]) + mse_loss(blocks["attacked"], blocks["clean"])

    def head_loss(self, features: Pair, teacher_features: Tensor, teacher_covariance: Tensor) -> Tensor:
        """Feature and covariance alignment, at the worst nearby weights of the head."""

        def misalignment(weight: Tensor, features: Pair) -> Tensor:
            projected = [linear(part, weight, self.head.bias) for part in features]
            errors = [
                mse_loss(part, teacher_features) * (self.options.head_without != name)
                for name, part in zip(("clean", "attacked"), projected, strict=True)
            ]
            spread = self.gap(covariance, projected, teacher_covariance) * (self.options.head_without != "covariance")
            return self.mix(errors) + spread

        weight: Tensor = self.head.weight
        detached = [part.detach() for part in features]
        if self.options.head_radius:
            uphill = input_gradient(lambda trial: misalignment(trial, detached), weight)
            radius = self.options.head_radius * torch.linalg.vector_norm(weight.detach())
            weight = weight + radius * normalize(uphill.flatten(), dim=0).view_as(weight)
        return misalignment(weight, features if self.options.head_reaches_backbone else detached)


class AdaStarship(Starship):
    """The teacher sees the attacked image too, and the attack's gradient runs through both networks."""

    def target(self, b: Batch, x_adv: Tensor, nets: Nets) -> Tensor:
        assert nets.teacher is not None
        return self.corrected(nets.teacher(x_adv).logits, b)
