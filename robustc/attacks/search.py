"""What every evaluation attack works within: a batch of images, and one strict test of success."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Self

import torch
from torch import Tensor

from robustc.attacks.threat import Threat
from robustc.hardware import cudnn_settings

Logits = Callable[[Tensor], Tensor]  # pixels to logits
Goal = Callable[[Tensor, Tensor], Tensor]  # (logits, labels) to one number per image, which the attack raises
Decision = Callable[[Tensor, Tensor], Tensor]  # (logits, labels) to the scores that success is judged by

_SHRINK_BY, _SMALL_BATCH, _SHRINK_SMALL_BY = 16, 32, 4


@dataclass(frozen=True)
class Victim:
    logits: Logits  # the model itself: only its answers count
    gradients: Logits | None  # what attacks climb: the same function, or a differentiable stand-in for it
    query: Logits  # the quickest way to its logits without gradients
    source: Logits | None = None  # another model, on which transfer attacks are made
    decision: Decision = lambda logits, _: logits


def predicted(logits: Tensor) -> Tensor:
    """The class of each image. One with a NaN or infinite logit has none, and gets -1."""
    return torch.where(logits.isfinite().all(1), logits.argmax(1), -1)


class Search:
    """Attacks offer candidates to `settle`, which retires each image as soon as it is fooled.

    `x`, `labels` and `targets` cover the images still in the batch; the results cover all that it began with.
    On a GPU the search may round to TF32, as PyTorch does by default. No verdict does.
    """

    def __init__(
        self, victim: Victim, threat: Threat, x: Tensor, labels: Tensor, on_step: Callable[[], None] = lambda: None
    ) -> None:
        self.victim, self.threat, self.x, self.labels = victim, threat, x, labels
        self.targets = labels
        self.fooled = torch.zeros_like(labels, dtype=torch.bool)
        self.predictions, self.examples = labels.clone(), x.clone()
        self._rows = torch.arange(len(x), device=x.device)
        self._on_step = on_step

    @property
    def over(self) -> bool:
        return not len(self.x)

    def aim_at(self, rank: int) -> None:
        """Target each image's likeliest wrong class (rank 0), its second likeliest (rank 1), and so on."""
        logits = self.ask(self.x).scatter(1, self.labels[:, None], -torch.inf)
        self.targets = logits.topk(rank + 1).indices[:, rank]

    def part(self, rows: Tensor) -> Self:
        """Of these images, which may repeat. What it finds counts here, and its steps do not."""
        part = copy.copy(self)
        part._keep(rows)
        part._on_step = lambda: None
        return part

    def usual_size(self, count: int) -> int:
        """Convolution libraries prepare a kernel for each batch size, so few sizes are used."""
        step = _SHRINK_BY if len(self.fooled) > _SMALL_BATCH else _SHRINK_SMALL_BY
        return -(-count // step) * step

    @torch.no_grad()
    @cudnn_settings(autotune=False, tf32=True)
    def ask(self, x: Tensor) -> Tensor:
        return self.victim.decision(self.victim.query(x), self.labels)

    @cudnn_settings(autotune=False, tf32=True)
    def gradient(self, goal: Goal, x: Tensor, model: Logits | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """The logits at `x`, the goal's value and its gradient."""
        model = model or self.victim.gradients
        assert model is not None
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            logits = self.victim.decision(model(x), self.labels)
            value = goal(logits, self.labels)
            (gradient,) = torch.autograd.grad(value.sum(), x)
        return logits.detach(), value.detach(), gradient.nan_to_num_(0, 0, 0)

    @torch.no_grad()
    def settle(self, x_adv: Tensor, wrong: Tensor, state: SimpleNamespace | None = None) -> None:
        """Put the candidates that look `wrong` to the model. Retired images' rows also leave the tensors in `state`."""
        self._on_step()
        suspects = (wrong & ~self.fooled[self._rows]).nonzero()[:, 0]
        if not len(suspects):
            return
        # Whatever the attack did, the model sees only pixels inside the budget and [0, 1].
        candidates = self.threat.project(x_adv[suspects], self.x[suspects])
        predictions = predicted(self.victim.decision(self.victim.logits(candidates), self.labels[suspects]))
        confirmed = (predictions != self.labels[suspects]) & candidates.isfinite().flatten(1).all(1)
        rows = self._rows[suspects]
        confirmed &= ~((rows[:, None] == rows) & confirmed).tril(-1).any(1)  # one example for an image that repeats
        rows = rows[confirmed]
        self.fooled[rows] = True
        self.predictions[rows], self.examples[rows] = predictions[confirmed], candidates[confirmed]

        retired = self.fooled[self._rows]
        if (size := self.usual_size(int((~retired).sum()))) < len(retired):
            self._keep(keep := retired.byte().argsort(stable=True)[:size])
            for name, tensor in vars(state or SimpleNamespace()).items():
                setattr(state, name, tensor[keep])

    def _keep(self, rows: Tensor) -> None:
        self.x, self.labels, self.targets, self._rows = (
            tensor[rows] for tensor in (self.x, self.labels, self.targets, self._rows)
        )

    def wrong(self, logits: Tensor) -> Tensor:
        return predicted(logits) != self.labels
