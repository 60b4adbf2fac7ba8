"""Keeps a student's late feature maps, under attack, near those that its pretrained start gives the clean image.

Adversarial training on few images otherwise wipes out most of what pretraining taught. This is DELTA (Li et al., 2019)
with every channel weighted alike.
"""

import copy
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from robustc.networks.classifier import Classifier, Net
from robustc.speed.fold import FrozenCopy
from robustc.train.execution import Execution

_LEAST_VARIANCE = 1e-8


class Anchor:
    def __init__(self, student: Classifier, execution: Execution) -> None:
        """The student must still hold its pretrained weights."""
        self._net: Net
        if execution.tuned:
            self._net = FrozenCopy(student, execution.dtype, one_size=True)
            start = self._net.model
        else:
            start = copy.deepcopy(student).eval().requires_grad_(False)
            self._net = partial(execution.run, start)
        self._stages, self._start_stages = _late_stages(student), _late_stages(start)

    def distance(self, x: Tensor, x_adv: Tensor, student: Net) -> Tensor:
        """Each stage's error is a share of its variance, so that a weight means the same in every network."""
        with torch.no_grad():
            goals = _maps(self._start_stages, self._net, x)
        pairs = zip(_maps(self._stages, student, x_adv), goals, strict=True)
        return sum(
            (mse_loss(maps, goal) / goal.var().clamp_min(_LEAST_VARIANCE) for maps, goal in pairs), x.new_zeros(())
        )


def _late_stages(model: Classifier) -> list[nn.Module]:
    backbone: Any = model.backbone
    return backbone.stage_ends()[-2:]


def _maps(stages: list[nn.Module], net: Net, x: Tensor) -> list[Tensor]:
    """`net` runs the `stages`. The hooks last for one pass, so no copy of the model inherits them."""
    outputs: list[Any] = []
    with ExitStack() as hooks:
        for stage in stages:
            hooks.enter_context(stage.register_forward_hook(lambda _, __, output: outputs.append(output)))
        net(x)
    return [output.to(x.dtype) for output in outputs if isinstance(output, Tensor)]
