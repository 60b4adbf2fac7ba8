"""Questions about a job's images that a quick classifier can answer. It never sees the test images."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import torch
from torch import Tensor

from robustc.data.augment import resized_crop
from robustc.data.batches import in_order
from robustc.data.dataset import Dataset
from robustc.data.listing import Split
from robustc.errors import some_of
from robustc.hardware import reseed
from robustc.manifest import ModelSpec
from robustc.networks.classifier import levelled, resized
from robustc.networks.network import Network, at_input_size
from robustc.networks.store import ready_to_load
from robustc.speed.fold import FrozenCopy
from robustc.train.execution import Execution
from robustc.train.probes import colours, edges, harmed, right_when_left_out

_MOST_IMAGES, _MOST_MACS, _BATCH = 1000, 3e11, 16
_LEAST_LEAD_KEPT = 0.3  # over guessing. Everyday photos keep 0.4 to 0.6 when turned, and a catalogue's under 0.2.


@dataclass
class Probe:
    data: Dataset
    student: Network
    execution: Execution

    def harm_of_mirroring(self) -> str | None:
        mirrored = self._features(lambda x: x.flip(3))
        return self._harmed_by([own + other for own, other in zip(self._as_they_are, mirrored, strict=True)])

    def harm_of_turning(self) -> str | None:
        """Each image is seen at four right angles, from a random one. Summed, its features say nothing of its angle."""

        def turned(x: Tensor, quarters: int) -> Tensor:
            side = torch.linspace(-1, 1, x.shape[2], device=x.device)
            view = resized_crop(x, least_area=1, flip=False, turn=True).rot90(quarters, (2, 3))
            # The reflections in the corners would give its angle away.
            return view.where(side**2 + side[:, None] ** 2 < 1, x.mean((2, 3), keepdim=True))

        def features_at(quarters: int) -> list[Tensor]:
            reseed(self.execution.device, 0)
            return self._features(partial(turned, quarters=quarters))

        first = features_at(0)
        # Where things stand upright, as in a catalogue, each angle would have to be learned anew.
        answers = (right_when_left_out(self._as_they_are, self._labels, each) for each in (None, first))
        upright, askew = (float(right.float().mean()) for right in answers)
        if askew - (chance := 1 / len(self.data.classes)) < _LEAST_LEAD_KEPT * (upright - chance):
            return f"a quick classifier gets {upright:.0%} of them right, and {askew:.0%} once they are turned"
        views = first, *map(features_at, (1, 2, 3))
        return self._harmed_by([torch.stack(kind).sum(0) for kind in zip(*views, strict=True)])

    def harm_of_levelling(self) -> str | None:
        return self._harmed_by(self._features(levelled))

    def accuracy_at(self, size: int) -> float:
        pixels = self._pixels(at_input_size(self.student.model.spec, size))
        features = torch.cat(list(map(self._pretrained(size), pixels))).cpu()
        return float(right_when_left_out([features], self._labels).float().mean())

    @cached_property
    def _sample(self) -> list[Split]:
        """A slow network is given fewer."""
        count = min(_MOST_IMAGES, max(int(_MOST_MACS / self.student.model.macs()), _MOST_IMAGES // 5))
        val = self.data.val.first(count // 5)
        return [self.data.train.first(count - len(val)), val]

    @cached_property
    def _labels(self) -> Tensor:
        return torch.cat([torch.from_numpy(split.labels) for split in self._sample])

    @cached_property
    def _as_they_are(self) -> list[Tensor]:
        return self._features(lambda x: x)

    @cached_property
    def _kinds(self) -> list[Callable[[Tensor], Tensor]]:
        """Features that need no network, and those of the student's pretrained start."""
        size = self.student.model.spec.input_size
        return [edges, colours, *([self._pretrained(size)] if self.student.weights else [])]

    def _features(self, change: Callable[[Tensor], Tensor]) -> list[Tensor]:
        batches = [[kind(x).cpu() for kind in self._kinds] for x in map(change, self._pixels(self.student.model.spec))]
        return [torch.cat(parts) for parts in zip(*batches, strict=True)]

    def _pixels(self, spec: ModelSpec) -> Iterator[Tensor]:
        for split in self._sample:
            yield from (resized(batch.x, spec) for batch in in_order(split, _BATCH, self.execution.device))

    def _pretrained(self, size: int) -> Callable[[Tensor], Tensor]:
        assert self.student.weights is not None
        model = ready_to_load(at_input_size(self.student.model.spec, size).model_copy(update={"levels": False}))
        self.student.weights.load_into(model, None)
        net = FrozenCopy(model.to(self.execution.device), self.execution.dtype)
        return lambda x: net(x).features.nan_to_num(0, 0, 0)

    def _harmed_by(self, features: list[Tensor]) -> str | None:
        """The evidence, if these features tell the classes less well than those of the images as they are."""
        before, after = (right_when_left_out(each, self._labels) for each in (self._as_they_are, features))
        if (rows := harmed(before, after, self._labels)) is None:
            return None
        names = some_of([self.data.classes[label] for label in self._labels[rows].unique()], 3)
        was, now = (right[rows].float().mean() for right in (before, after))
        return f"on {names}, a quick classifier falls from {was:.0%} to {now:.0%}"
