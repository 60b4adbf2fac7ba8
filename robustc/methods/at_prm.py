"""Adversarial training for ViTs (Mo et al., "When Adversarial Training Meets Vision Transformers", 2022).

During a warm-up the attack is weakened in two ways, each with a chance that falls from 1 to 0: its gradient skips
attention blocks (ARD), and patches lose their perturbation (PRM).
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from robustc.attacks.threat import Score
from robustc.errors import InputError
from robustc.methods.base import Batch, Nets
from robustc.methods.pgd_at import PgdAt
from robustc.networks.classifier import Classifier
from robustc.recipe.method_options import AtPrmOptions


class AtPrm(PgdAt):
    options: AtPrmOptions

    @staticmethod
    def check(student: Classifier) -> None:
        if not _attention_blocks(student) or not _patch_grid(student):
            raise InputError(f"at_prm is for ViTs, and {student.spec.arch} is not one. Use method.name=pgd_at.")

    def __init__(self, options: AtPrmOptions, student: Classifier, teacher: Classifier | None) -> None:
        super().__init__(options, student, teacher)
        self.grid = _patch_grid(student)
        self.skip_chance: Tensor | None = None  # set only while the attack runs the network

        def skip_gradient(_module: Any, _inputs: Any, output: Tensor) -> Tensor:
            if self.skip_chance is None:
                return output
            return torch.where(torch.rand_like(self.skip_chance) < self.skip_chance, output.detach(), output)

        for attention in _attention_blocks(student) if options.skip_attention else ():
            attention.register_forward_hook(skip_gradient)  # the student's frozen copy inherits it

    def chance(self, b: Batch) -> Tensor:
        assert b.elapsed is not None
        return (1 - b.elapsed / self.options.warmup).clamp_min(0)

    def objective(self, b: Batch, nets: Nets) -> Score:
        cross_entropy = super().objective(b, nets)

        def score(x_adv: Tensor) -> Tensor:
            self.skip_chance = self.chance(b)
            value, self.skip_chance = cross_entropy(x_adv), None
            return value

        return score

    def before_attack_step(self, b: Batch, x_adv: Tensor) -> Tensor:
        if not self.options.mask_patches:
            return x_adv
        draws = interpolate(torch.rand(len(x_adv), 1, *self.grid, device=x_adv.device), x_adv.shape[2:])
        return torch.where(draws < self.chance(b), b.x, x_adv)


def _attention_blocks(student: Classifier) -> list[Any]:
    return [module for name, module in student.named_modules() if name.endswith(".attn")]


def _patch_grid(student: Classifier) -> tuple[int, ...]:
    embedding = dict(student.named_modules()).get("backbone.model.patch_embed")
    return tuple(getattr(embedding, "grid_size", None) or ())
