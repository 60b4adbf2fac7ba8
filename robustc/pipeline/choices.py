"""What `auto` becomes. Each choice is made from the training and validation images, and comes with its reason."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from robustc.data.batches import least_crop, pass_and_share
from robustc.data.dataset import Dataset
from robustc.errors import InputError
from robustc.hardware import own_randomness
from robustc.manifest import Choice
from robustc.networks.network import Network, runs_at_both
from robustc.pipeline.probe import Probe
from robustc.recipe.schema import HUB, NAMED_WEIGHTS, Recipe, is_published
from robustc.train.execution import Execution

Choices = Mapping[str, Choice]  # by key
FLIP, TURN, LIGHT, SIZE, EPOCHS = "data.flip", "data.turn", "data.light", "student.input_size", "train.epochs"
TRAINING_SIZE, MINUTES, STEPS = "train.input_size", "train.minutes", "train.max_steps"

_LARGEST_THUMBNAIL, _SMALLEST_FOR_IMAGENET, _USUAL_SIZE = 32, 64, 112
# FixRes (Touvron et al., 2019): crops magnify things, so a student does best on whole images that are enlarged as much.
_MAGNIFICATION, _CROP_THAT_MAGNIFIES, _SIZE_STEP = 1.25, 0.5, 16
_WORTH_MORE_PIXELS = 0.02  # of accuracy, since the student is slower ever after
_IMAGES_FOR_MORE_PIXELS, _FEWEST_IMAGES_SEEN = 500, 16_000
_FEW_OF_A_CLASS = 150  # images, which a student learns by heart
_LEAST_FOR_NEW_CLASSES = 0.25  # of a new run's length
_PIXEL_PASSES_A_MINUTE = 6e8  # roughly what two CPU cores do


@dataclass(frozen=True)
class _Effort:
    """What a device is asked to do. It is counted in work and not in time, so that a recipe means one thing."""

    larger_sizes: tuple[int, ...]  # to learn at
    showings: int  # of each image, when there are two classes
    pixel_passes: float


_ON_A_CPU, _ON_A_GPU = _Effort((144,), 17, 1.85e10), _Effort((160, 224), 34, 1e12)


def value_of(recipe: Recipe, key: str) -> Any:
    section, name = key.split(".")
    return getattr(getattr(recipe, section), name)


def with_values(recipe: Recipe, values: Mapping[str, Any]) -> Recipe:
    for key, value in values.items():
        section, name = key.split(".")
        recipe = recipe.model_copy(update={section: getattr(recipe, section).model_copy(update={name: value})})
    return recipe


def first_size(recipe: Recipe, data: Dataset) -> int:
    """The input size that `auto` starts from. ImageNet's networks shrink 32 px to a single one."""
    weights = recipe.student.weights or ""
    of_imagenet = (weights in NAMED_WEIGHTS or weights.startswith(HUB)) and not recipe.student.stem_stride
    return min(max(data.image_size, _SMALLEST_FOR_IMAGENET * of_imagenet), _USUAL_SIZE)


def share_to_learn(student: Network, data: Dataset) -> float:
    """Of a new run's length. It is under 1 for an earlier student that is given more classes."""
    known = student.weights.known_rows(data.classes) if student.weights and not student.head_rows else {}
    return max(1 - len(known) / len(data.classes), _LEAST_FOR_NEW_CLASSES)


def choose(
    recipe: Recipe, data: Dataset, student: Network, execution: Execution, earlier: Choices
) -> dict[str, Choice]:
    """A choice for each key that is `auto`. Those made `earlier` stand."""
    chooser, chosen = _Chooser(recipe, data, student, execution, Probe(data, student, execution)), {}
    with own_randomness(execution.device):
        for key, way in AUTO_KEYS.items():
            if value_of(recipe, key) == "auto":
                chosen[key] = earlier.get(key) or way(chooser)
                chooser.recipe = with_values(chooser.recipe, {key: chosen[key].value})
    return chosen


def _rounded(size: float) -> int:
    return _SIZE_STEP * round(size / _SIZE_STEP)


@dataclass
class _Chooser:
    recipe: Recipe  # with the choices so far
    data: Dataset
    student: Network
    execution: Execution
    probe: Probe

    def flip(self) -> Choice:
        if is_published(self.recipe.data.source):
            return Choice(value=True, reason="results on this data set are quoted with mirroring")
        if hurt := self.probe.harm_of_mirroring():
            return Choice(value=False, reason=f"mirroring changes the class: {hurt}")
        return Choice(value=True, reason="a mirrored image keeps its class")

    def turn(self) -> Choice:
        if (each := self._images // len(self.data.classes)) > _FEW_OF_A_CLASS:
            return Choice(value=False, reason=f"{each:,} images to a class vary enough")
        if self.data.image_size <= _LARGEST_THUMBNAIL or not self.recipe.data.flip or self.recipe.data.fit != "crop":
            return Choice(value=False, reason="thumbnails, and images that are not mirrored or cropped, stay upright")
        if hurt := self.probe.harm_of_turning():
            return Choice(value=False, reason=f"it matters which way up an image is: {hurt}")
        return Choice(value=True, reason=f"{each:,} images to a class are few, and a turned one keeps its class")

    def light(self) -> Choice:
        if is_published(self.recipe.data.source) or self.data.image_size <= _LARGEST_THUMBNAIL:
            return Choice(value=False, reason="published sets and thumbnails are learned as they are")
        if hurt := self.probe.harm_of_levelling():
            return Choice(value=False, reason=f"brightness or colour tells the classes apart: {hurt}")
        return Choice(value=True, reason="the classes do not depend on the light")

    def size(self) -> Choice:
        size, start = self.student.model.spec.input_size, self.student.weights
        if start and start.traits.input_size and share_to_learn(self.student, self.data) < 1:
            return Choice(value=start.traits.input_size, reason="the earlier student has that size")
        trials = (each for each in self._effort.larger_sizes if size < each <= self.data.image_size)
        size, *larger = sorted({self._kept_at(each) for each in (size, *trials)})
        if not larger:
            enlarged = ", which is too few for a network pretrained on ImageNet" * (size > self.data.image_size)
            return Choice(value=size, reason=f"the images have {self.data.image_size} px{enlarged}")
        if not self.student.weights or self._images < _IMAGES_FOR_MORE_PIXELS:
            why = f"{self._images:,} images are too few" if self.student.weights else "an untrained network is too slow"
            return Choice(value=size, reason=f"{why} to learn finer detail")
        right, reason = self.probe.accuracy_at(size), "more pixels would leave too little time for training"
        for trial in (each for each in larger if self._affordable(self._learned_at(each)) >= self._wanted):
            with suppress(InputError):  # some networks take only certain sizes
                there = self.probe.accuracy_at(trial)
                reason = f"a quick classifier gets {right:.1%} at {size} px and {there:.1%} at {trial}"
                if there >= right + _WORTH_MORE_PIXELS:
                    size, right = trial, there
        return Choice(value=size, reason=reason)

    def training_size(self) -> Choice:
        if (size := self._learned_at(self._size)) < self._size:
            return Choice(value=size, reason=f"crops at this size show things as large as whole images at {self._size}")
        return Choice(value=size, reason="crops magnify little, or the network takes only one size")

    def epochs(self) -> Choice:
        options, size = self.recipe.train, self._learned_at(self._size)
        per_pass = pass_and_share(self.data.train, self.data.other, self.recipe.data)[0]
        per_epoch = options.epoch_steps * options.batch_size if options.epoch_steps else per_pass
        share = share_to_learn(self.student, self.data)
        epochs = max(round(share * min(self._wanted, self._affordable(size)) / per_epoch), 1)
        why = f"which suits {len(self.data.classes):,} classes"
        if share < 1:
            why = "since the earlier student knows some of the classes"
        elif self._affordable(size) < self._wanted:
            why = "which is what there is time for"
        shown = f"each of {self._images:,} images is shown about {epochs * per_epoch / self._images:,.0f} times"
        return Choice(value=epochs, reason=f"{shown}, {why}")

    def _learned_at(self, size: int) -> int:
        """The training size of a student that is kept at this one."""
        if (given := self.recipe.train.input_size) != "auto":
            return given or size
        smaller = max(_rounded(size / _MAGNIFICATION), _USUAL_SIZE)
        magnified = smaller < size and least_crop(self.recipe.data, self.data.image_size) <= _CROP_THAT_MAGNIFIES
        return smaller if magnified and runs_at_both(self.student.model.spec, smaller, size) else size

    def _kept_at(self, size: int) -> int:
        """The reverse."""
        larger = min(_rounded(size * _MAGNIFICATION), self.data.image_size)
        return larger if self.recipe.train.input_size == "auto" and self._learned_at(larger) < larger else size

    @property
    def _size(self) -> int:
        size = self.recipe.student.input_size or self.student.model.spec.input_size
        assert size != "auto"
        return size

    @property
    def _effort(self) -> _Effort:
        return _ON_A_GPU if self.execution.device.type == "cuda" else _ON_A_CPU

    @property
    def _images(self) -> int:
        return len(self.data.train) + len(self.data.other or ())

    @property
    def _wanted(self) -> float:
        """Images to be seen, with repeats. A longer run only learns few images by heart."""
        showings = self._effort.showings * math.sqrt(math.log2(len(self.data.classes)))
        return max(showings * self._images, _FEWEST_IMAGES_SEEN)

    def _affordable(self, size: int) -> float:
        """Images that there is time to see at this size, with repeats."""
        work, options = self._effort.pixel_passes, self.recipe.train
        if options.minutes and self._effort is _ON_A_CPU:
            work = options.minutes * _PIXEL_PASSES_A_MINUTE
        return min(work / (size**2 * self.recipe.passes), (options.max_steps or math.inf) * options.batch_size)


# In order, since a choice may rest on those before it.
AUTO_KEYS = {
    FLIP: _Chooser.flip,
    TURN: _Chooser.turn,
    LIGHT: _Chooser.light,
    SIZE: _Chooser.size,
    TRAINING_SIZE: _Chooser.training_size,
    EPOCHS: _Chooser.epochs,
}
