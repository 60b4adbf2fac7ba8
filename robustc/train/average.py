"""A running average of the student's weights, which is validated and kept in their place."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn, update_bn

from robustc.networks.classifier import Classifier
from robustc.recipe.schema import Train
from robustc.train.distributed import ProcessGroup


class WeightAverage:
    def __init__(self, kind: str, student: Classifier, options: Train, total_steps: int) -> None:
        self._kind, self._student, self._decay = kind, student, options.ema_decay
        self.first_step = int(options.swa_start * total_steps) if kind == "swa" else 0
        self._live = {name: tensor for name, tensor in student.state_dict().items() if tensor.is_floating_point()}
        self.tensors = {} if kind == "none" else {name: tensor.clone() for name, tensor in self._live.items()}

    def update(self, step: int) -> None:
        if not self.tensors:
            return
        if self._kind == "ema":  # it forgets quickly at first, when the weights are still random
            kept = min(self._decay, (step + 1) / (step + 10))
        else:
            kept = 1 - 1 / max(step - self.first_step + 1, 1)
        get_ema_multi_avg_fn(kept)(list(self.tensors.values()), list(self._live.values()), None)

    @torch.no_grad()
    def restore(self, saved: dict[str, Tensor]) -> None:
        for name, tensor in self.tensors.items():
            tensor.copy_(saved[name])

    @contextmanager
    def applied(self, pixels: Iterable[Tensor], group: ProcessGroup) -> Iterator[None]:
        """Meanwhile the student holds the average. SWA spans so many steps that BatchNorm is measured anew."""
        if not self.tensors:
            yield
            return
        live = {name: tensor.clone() for name, tensor in self._student.state_dict().items()}
        try:
            self._student.load_state_dict(live | self.tensors)
            if self._kind == "swa":
                update_bn(pixels, self._student)
                group.average([tensor for name, tensor in self._live.items() if ".running_" in name])
            yield
        finally:
            self._student.load_state_dict(live)
