"""A foreign model made ready to be attacked: [0, 1] pixels in, logits out, and a list of what had to be assumed."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import interpolate
from torch.utils.flop_counter import FlopCounterMode

from robustc.attacks.corruptions import LARGEST_THUMBNAIL
from robustc.attacks.goals import margin
from robustc.attacks.search import Logits, Victim
from robustc.attacks.threat import input_gradient
from robustc.audit.classes import by_number, match_classes
from robustc.audit.foreign import Foreign
from robustc.audit.hints import Hints
from robustc.audit.normalisation import AS_THEY_ARE, Normalisation, clearly_better
from robustc.console import say
from robustc.data.batches import gather
from robustc.data.decode import own_shape
from robustc.data.for_model import with_originals
from robustc.data.images import Reading, from_array, in_mode, read_image
from robustc.data.splits import Split
from robustc.errors import InputError, RobustcError, first_line, some_of
from robustc.evaluation.baseline import Contender
from robustc.evaluation.eval_model import EvalModel, default_batch_size
from robustc.evaluation.report import Size
from robustc.files import content_key
from robustc.models.onnx_network import with_two_classes

_TRIAL_IMAGES, _TRIAL_BATCH = 64, 8
_REBUILT_TOLERANCE = 0.1  # of the logits' spread
_TINY = 1e-37


class Ready(NamedTuple):
    model: EvalModel
    images: Split  # numbered by the model's outputs
    reading: Reading
    classes: list[str]
    normalisation: Normalisation
    rows: list[int]  # the output for each of the data's classes
    assumed: list[str]
    warnings: list[str]
    why_no_gradients: str | None


@dataclass(frozen=True)
class Adapter:
    foreign: Foreign
    hints: Hints
    device: torch.device
    batch_size: int | None = None

    @property
    def name(self) -> str:
        return self.foreign.name

    def on_its_own_terms(self, images: Split, classes: list[str]) -> Contender:
        present, labels = np.unique(images.labels, return_inverse=True)
        originals = images.images if images.originals is None else images.originals
        ready = self.reading_for_itself(Split(originals, labels), [classes[label] for label in present], named=True)
        return Contender(self.foreign.origin.name, ready.model, ready.images, ready.reading)

    def on_the_same_pixels(self, images: Split, classes: list[str]) -> EvalModel:
        return self.taking(images, classes).model

    def taking(self, images: Split, classes: list[str]) -> Ready:
        """It resizes these decoded images itself, and gives only the logits of these classes."""
        size, stated = images.images.shape[1], self.foreign.preprocessing
        side = self.hints.image_size or stated.size
        if images.images.shape[3] > (stated.channels or 3):
            raise InputError(f"{self.name} takes grey images, and these are in colour. Give another model.")
        reading = Reading(size, images.images.shape[3])
        return self._ready(images, classes, True, reading, stated.sides or (side and (side, side)) or None, [], True)

    def reading_for_itself(self, images: Split, classes: list[str], named: bool, guess: bool = True) -> Ready:
        """`images` are not yet decoded. Without `guess`, a better normalisation is only pointed out."""
        hints, stated = self.hints, self.foreign.preprocessing
        if hints.image_size and stated.sides and hints.image_size != max(stated.sides):
            raise InputError(f"{self.name} takes only {max(stated.sides)} px. Leave out --image-size.")
        own_size, own_channels = own_shape(images)
        channels = min(own_channels, stated.channels or 3)
        as_given = (
            self.foreign.in_memory and not guess and not (hints.image_size or hints.fit or hints.crop or stated.sides)
        )
        if as_given and channels == own_channels:
            height, width = images.images.shape[1:3]
            reading, images = Reading(min(height, width), channels), replace(images, originals=images.images)
            how = f"The model gets the images as they were given, {width} by {height} px."
        else:
            size, crop = hints.image_size or stated.size or own_size, hints.crop or (None if hints.fit else stated.crop)
            fit, resize_to = hints.fit or stated.fit or "crop", int(size / crop + 1e-6) if crop else None
            reading = Reading(size, channels, fit, stated.white_level, stated.profiles, resize_to, stated.filter)
            images, how = (
                with_originals(images, reading),
                _about(reading, hints.image_size or stated.size, hints.fit or hints.crop or stated.fit),
            )
            if stated.sides and stated.oblong:  # a square in between would blur the attack
                images = replace(images, images=_oblong(images.originals, reading, stated.sides))
                how = f"The images are fitted ({fit}) to {stated.sides[1]} by {stated.sides[0]} px."
        return self._ready(images, classes, named, reading, stated.sides, [how], guess=guess)

    def _ready(
        self,
        images: Split,
        classes: list[str],
        named: bool,
        reading: Reading,
        sides: tuple[int, int] | None,
        assumed: list[str],
        only_these: bool = False,
        guess: bool = True,
    ) -> Ready:
        foreign, hints, stated, warnings = self.foreign, self.hints, self.foreign.preprocessing, []
        x, labels, _ = gather(images, np.arange(min(len(images), _TRIAL_IMAGES)), self.device)
        x = x if len(x) else torch.rand(2, reading.channels, reading.size, reading.size, device=self.device)
        mean, std = (hints.mean, hints.std) if hints.mean else (stated.mean, stated.std)
        first = Normalisation(tuple(mean), tuple(std)) if mean and std else AS_THEY_ARE
        channels = stated.channels or reading.channels
        if len(first.mean) > channels:
            raise InputError(f"{self.name} takes grey images. Give --mean and --std one number each.")
        front = _Front(first, channels, sides)
        with torch.no_grad():
            outputs = self._first_answer(front, x[:_TRIAL_BATCH])
        front = front._replace(kind="logits" if foreign.gives_logits else _kind_of(outputs))
        if front.kind != "logits":
            assumed.append("Its outputs are probabilities, so the attacks follow their logarithms.")

        @torch.no_grad()
        def logits_with(candidate: Normalisation) -> Tensor:
            return torch.cat(
                [front._replace(normalisation=candidate)(foreign.run)(part) for part in x.split(_TRIAL_BATCH)]
            )

        outputs_count = max(outputs.shape[1], 2)
        matched = match_classes(classes, named, outputs_count, hints.classes or foreign.labels, bool(hints.classes))
        if matched.by_order and (rows := by_number(classes)) != matched.rows and len(labels):
            said = logits_with(first).argmax(1)  # torchvision sorts the classes in one way, and timm in another
            if (said == labels.new_tensor(rows)[labels]).sum() > (said == labels).sum():
                names = [classes[label] for label in np.argsort(rows)]
                how = f"The model's outputs are in this order, which gets more images right: {some_of(names, 12)}."
                matched = matched._replace(rows=rows, names=names, how=how)
        if only_these:
            front = front._replace(rows=matched.rows)
        else:
            images = replace(images, labels=np.array(matched.rows)[images.labels])
            labels = labels.new_tensor(matched.rows)[labels]

        known, small = bool(hints.mean or stated.states_normalisation), reading.size <= LARGEST_THUMBNAIL
        better = None if known or not len(labels) else clearly_better(first, logits_with, labels, channels, small)
        if better and guess:
            front = front._replace(normalisation=better[0])
            assumed.append(f"The model does not state its normalisation. It is given {better[0]}, which {better[1]}.")
        elif known:
            assumed.append(f"The model is given {first}.")
        else:
            assumed.append(f"The model does not state its normalisation. It is given {first}.")
            warnings += (
                [f"The model {better[1]}, if it is given {better[0]}. If it expects that, say so."] if better else []
            )

        assumed = [*foreign.notes, *assumed, matched.how.partition(" Any")[0] if only_these else matched.how]
        for line in assumed:
            say(f"{foreign.origin.name}: {line}")
        model, why = self._model(front, x[:4], len(classes) if only_these else outputs_count, reading)
        return Ready(model, images, reading, matched.names, front.normalisation, matched.rows, assumed, warnings, why)

    def _first_answer(self, front: "_Front", x: Tensor) -> Tensor:
        try:
            return self.foreign.run(front.pixels(x))
        except RobustcError:
            raise
        except Exception as error:  # the user's own code, or a runtime whose errors share no narrower base
            raise InputError(
                f"{self.name} does not run on images of shape {list(front.pixels(x).shape)} ({first_line(error)}). "
                "If it takes another size, give --image-size."
            ) from None

    def _model(self, front: "_Front", x: Tensor, class_count: int, reading: Reading) -> tuple[EvalModel, str | None]:
        foreign, judge = self.foreign, front(self.foreign.run)
        guide = front(foreign.quick or foreign.plain) if foreign.plain else None
        why = _why_unusable(guide, judge, x) if guide else foreign.why_no_gradients
        macs = 0 if why or not foreign.plain else _macs(front(foreign.plain), x)
        natural = default_batch_size(reading.size, self.device, max(macs, 1))
        asked = judge if why or foreign.runtime or not guide else guide
        model = EvalModel(
            Victim(judge, None if why else guide, asked),
            identity=content_key([foreign.identity, front]),
            class_count=class_count,
            device=self.device,
            batch_size=self.batch_size or natural,
            size=Size(arch=foreign.arch, width=1, parameters=foreign.parameters, macs=macs),
            natural_batch_size=natural,
        )
        return model, why


class _Front(NamedTuple):
    """What is done before and after the model."""

    normalisation: Normalisation
    channels: int
    sides: tuple[int, int] | None
    kind: str = "logits"
    rows: list[int] | None = None

    def pixels(self, x: Tensor) -> Tensor:
        if self.sides and x.shape[2:] != self.sides:
            x = interpolate(x, self.sides, mode="bilinear", antialias=True)
        mean, std = (x.new_tensor(values).view(1, -1, 1, 1) for values in self.normalisation)
        return (x.expand(-1, self.channels, -1, -1) - mean) / std

    def __call__(self, run: Logits) -> Logits:
        def logits(x: Tensor) -> Tensor:
            scores = run(self.pixels(x))
            if self.kind == "sigmoid":
                scores = torch.cat([1 - scores, scores], 1)
            scores = with_two_classes(scores) if self.kind == "logits" else (scores + _TINY).log()
            return scores if self.rows is None else scores[:, self.rows]

        return logits


def _oblong(originals: np.ndarray, reading: Reading, sides: tuple[int, int]) -> np.ndarray:
    resize: Any = {"crop": ImageOps.fit, "pad": ImageOps.pad, "squash": Image.Image.resize}[reading.fit]
    images = (read_image(each, reading) if originals.dtype == object else from_array(each) for each in originals)
    return np.stack([np.atleast_3d(resize(in_mode(each, reading), sides[::-1], reading.filter)) for each in images])


def _kind_of(outputs: Tensor) -> str:
    if outputs.min() < 0 or outputs.max() > 1:
        return "logits"
    return "sigmoid" if outputs.shape[1] == 1 else "softmax" if (outputs.sum(1) - 1).abs().max() < 0.01 else "logits"


def _why_unusable(guide: Logits, judge: Logits, x: Tensor) -> str | None:
    try:
        with torch.no_grad():
            own, borrowed = judge(x), guide(x)
        if borrowed.shape != own.shape or (borrowed - own).abs().max() > _REBUILT_TOLERANCE * (own.max() - own.min()):
            return "its answers cannot be reproduced: it is random, or its graph in PyTorch is another function"
        gradient = input_gradient(lambda x: margin(guide(x), own.argmax(1)), x)
    except Exception as error:  # as in `_first_answer`
        return f"differentiating it failed ({first_line(error)})"
    return None if gradient.nan_to_num(0).any() else "its gradient is zero, as after rounding or a hard decision"


@torch.no_grad()
def _macs(plain: Logits, x: Tensor) -> int:
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        plain(x[:1])
    return counter.get_total_flops() // 2


def _about(reading: Reading, size_known: object, fit_known: object) -> str:
    size, before = reading.size, reading.resize_to
    how = {
        "crop": f"resized to {before} px on the shorter side, and the middle {size} px are cut out"
        if before
        else f"cut to their middle square, and resized to {size} px",
        "squash": f"squashed to {before or size} px"
        + f", and the middle {size} px are cut out" * ((before or size) != size),
        "pad": f"padded with black to a square of {size} px",
    }[reading.fit]
    unknown = [flag for flag, known in (("--image-size", size_known), ("--fit or --crop", fit_known)) if not known]
    cure = f" The model does not say; see {' and '.join(unknown)}." * bool(unknown)
    return f"The images are {how} ({Image.Resampling(reading.filter).name.lower()}).{cure}"
