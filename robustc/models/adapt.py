"""Fitting a model to some images: their pixels to its input, and their classes to its outputs."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

from robustc.attacks.goals import margin
from robustc.attacks.search import Logits
from robustc.attacks.threat import input_gradient
from robustc.classes import natural_order, short_name
from robustc.console import say
from robustc.data.batches import gather
from robustc.data.decode import own_shape
from robustc.data.for_model import with_originals
from robustc.data.listing import Split
from robustc.errors import InputError, RobustcError, first_line, some_of
from robustc.files import content_key
from robustc.models.model import Model, default_batch_size
from robustc.models.normalisation import clearly_better
from robustc.models.outputs import match_outputs
from robustc.networks.classifier import count_macs
from robustc.networks.onnx_network import with_two_classes
from robustc.preprocessing import Normalisation, Preprocessing

_TRIAL_IMAGES, _TRIAL_BATCH = 64, 8
_TINY = 1e-37
Scores = Literal["logits", "softmax", "sigmoid"]


def with_its_own_pixels(
    model: Model, images: Split, classes: list[str], named: bool = True, arrays: bool = False
) -> tuple[Model, Split]:
    """The `images` come back decoded as the model wants them, and numbered by its outputs.

    A program that hands over `arrays` knows its model, so a better normalisation is then only pointed out.
    """
    stated, (size, channels) = model.preprocessing, own_shape(images)
    fewer = min(channels, stated.channels or channels)
    if arrays and model.takes_arrays_as_given and fewer == channels:
        height, width = images.images.shape[1:3]
        settled = stated._replace(size=height, width=width, fit=None, crop=None)
        images = replace(images, originals=images.images)
        how = f"The model gets the images as they were given, {width} by {height} px."
    else:
        settled = stated._replace(size=stated.size or size)
        images, how = with_originals(images, settled._replace(channels=fewer)), _resizing(settled, stated)
    model = _adapted(replace(model, preprocessing=settled), images, classes, named, [how], guess=not arrays)
    model = replace(model, preprocessing=model.preprocessing._replace(channels=fewer))
    return model, replace(images, labels=np.array(model.rows)[images.labels])


def on_the_same_pixels(model: Model, images: Split, classes: list[str]) -> Model:
    """It resizes these decoded images itself, and gives the logits of these classes alone."""
    if images.images.shape[3] > (model.preprocessing.channels or 3):
        raise InputError(f"{model.name} takes grey images, and these are in colour. Give another model.")
    return _adapted(model, images, classes, True, [], only_these=True)


def _adapted(
    model: Model,
    images: Split,
    classes: list[str],
    named: bool,
    assumed: list[str],
    guess: bool = True,
    only_these: bool = False,
) -> Model:
    _, height, width, channels = images.images.shape
    stated, warnings = model.preprocessing._replace(channels=model.preprocessing.channels or channels), []
    if len(stated.normalisation.mean) > stated.channels:
        raise InputError(f"{model.name} takes grey images. Give --mean and --std one number each.")
    x, labels, _ = gather(images, np.arange(min(len(images), _TRIAL_IMAGES)), model.device)
    x = x if len(x) else torch.rand(2, channels, height, width, device=model.device)
    first = _first_answer(model, _input(x[:_TRIAL_BATCH], stated))
    scores = "logits" if model.gives_logits or model.card else _kind_of(first)
    if scores != "logits":
        assumed.append("Its outputs are probabilities, so the attacks follow their logarithms.")

    @torch.no_grad()
    def logits_with(normalisation: Normalisation) -> Tensor:
        logits = _around(stated._replace(normalisation=normalisation), scores)(model.logits)
        return torch.cat([logits(part) for part in x.split(_TRIAL_BATCH)])

    (rows, by), names = match_outputs(model, classes, named, max(first.shape[1], 2))
    if by == "order" and named and (natural := natural_order(classes)) != rows and len(labels):
        said = logits_with(stated.normalisation).argmax(1)  # torchvision sorts classes in one way, and timm in another
        rows = max(rows, natural, key=lambda each: int((said == labels.new_tensor(each)[labels]).sum()))

    if not (stated.states_normalisation or model.card):
        kept, truth = (rows, labels) if only_these else (slice(None), labels.new_tensor(rows)[labels])
        better = clearly_better(stated, lambda each: logits_with(each)[:, kept], truth, min(height, width))
        if better and guess:
            stated = stated._replace(normalisation=better[0])
        elif better:
            warnings.append(f"The model {better[1]}, if it is given {better[0]}. If it expects that, say so.")
        why = f", which {better[1]}" if better and guess else ""
        assumed.append(f"The model does not state its normalisation. It is given {stated.normalisation}{why}.")
    else:
        assumed.append(f"The model is given {stated.normalisation}.")
    assumed.append(_matching(classes, rows, by if named else None, names, only_these))

    names = [short_name(name) or str(row) for row, name in enumerate(names)]
    for name, row in zip(classes, rows, strict=True) if named else ():
        names[row] = name
    kept_rows = rows if only_these and rows != list(range(len(names))) else None
    model = replace(
        model.wrapped(_around(stated, scores, kept_rows)),
        identity=content_key([model.identity, stated, scores, kept_rows]),
        preprocessing=stated,
        classes=classes if only_these else names,
        rows=rows,
        warnings=[*model.warnings, *warnings],
    )
    if model.card:
        return model
    for line in (assumed := [*model.assumed, *assumed]):
        say(f"{model.title}: {line}")
    return _with_checked_gradients(replace(model, assumed=assumed), x[:4])


def _input(x: Tensor, preprocessing: Preprocessing) -> Tensor:
    if preprocessing.size and x.shape[2:] != preprocessing.shape:
        x = interpolate(x, preprocessing.shape, mode="bilinear", antialias=True)
    x, (mean, std, bgr) = x.expand(-1, preprocessing.channels, -1, -1), preprocessing.normalisation
    x = (x - x.new_tensor(mean).view(-1, 1, 1)) / x.new_tensor(std).view(-1, 1, 1)
    return x.flip(1) if bgr else x


def _around(preprocessing: Preprocessing, scores: Scores, rows: list[int] | None = None) -> Callable[[Logits], Logits]:
    def logits_of(outputs: Tensor) -> Tensor:
        outputs = torch.cat([1 - outputs, outputs], 1) if scores == "sigmoid" else outputs
        logits = with_two_classes(outputs) if scores == "logits" else (outputs + _TINY).log()
        return logits if rows is None else logits[:, rows]

    return lambda run: lambda x: logits_of(run(_input(x, preprocessing)))


@torch.no_grad()
def _first_answer(model: Model, x: Tensor) -> Tensor:
    try:
        return model.logits(x)
    except RobustcError:
        raise
    except Exception as error:  # the user's own code, or a runtime whose errors share no narrower base
        raise InputError(
            f"{model.name} does not run on images of shape {list(x.shape)} ({first_line(error)}). "
            "If it takes another size, give --image-size."
        ) from None


def _kind_of(outputs: Tensor) -> Scores:
    if outputs.min() < 0 or outputs.max() > 1:
        return "logits"
    return "sigmoid" if outputs.shape[1] == 1 else "softmax" if (outputs.sum(1) - 1).abs().max() < 0.01 else "logits"


def _with_checked_gradients(model: Model, x: Tensor) -> Model:
    assert model.size is not None
    if why := why_no_gradients(model, x):
        return replace(model, gradients=None, query=model.logits, gradients_from=None, why_no_gradients=why)
    assert model.plain is not None
    macs = count_macs(model.plain, x[:1])
    batch_size = default_batch_size(min(x.shape[2:]), model.device, max(macs, 1))
    return replace(model, size=model.size.model_copy(update={"macs": macs}), usual_batch_size=batch_size)


def why_no_gradients(model: Model, x: Tensor) -> str | None:
    if (gradients := model.gradients) is None:
        return model.why_no_gradients
    try:
        with torch.no_grad():
            own, rebuilt = model.logits(x), gradients(x)
        if rebuilt.shape != own.shape or (rebuilt - own).abs().max() > model.tolerance * (own.max() - own.min()):
            return "its graph in PyTorch gives other logits"
        gradient = input_gradient(lambda x: margin(gradients(x), own.argmax(1)), x)
    except Exception as error:  # as in `_first_answer`
        return f"differentiating it failed ({first_line(error)})"
    return None if gradient.nan_to_num(0).any() else "its gradient is zero, as after rounding or a hard decision"


def _resizing(settled: Preprocessing, stated: Preprocessing) -> str:
    (height, width), before = settled.shape, settled.resize_to
    size = f"{height} px" if height == width else f"{width} by {height} px"
    middle = f", and the middle {size} are cut out" * (before not in (None, height))
    how = {
        "crop": f"resized to {before} px on the shorter side{middle}" if middle else f"cut to fit {size}",
        "squash": f"squashed to {before} px{middle}" if middle else f"squashed to {size}",
        "pad": f"padded with black to {size}",
    }[settled.fit or "crop"]
    known = {"--image-size": stated.size, "--fit or --crop": stated.fit or stated.crop}
    unknown = " and ".join(flag for flag, value in known.items() if not value)
    cure = f" The model does not say; see {unknown}." * bool(unknown)
    return f"The images are {how} ({Image.Resampling(settled.filter).name.lower()}).{cure}"


def _matching(classes: list[str], rows: list[int], by: str | None, names: list[str], only_these: bool) -> str:
    if by is None:
        return "Label 0 is the model's first output, label 1 its second, and so on."
    if by == "number":
        return "Each class is named by the number of the model's output."
    if by == "order":
        theirs = f", although it calls them {some_of(names)}" * any(names)
        return (
            f"The model's outputs are in this order: {some_of([classes[it] for it in np.argsort(rows)], 12)}{theirs}."
        )
    others = 0 if only_these else len(names) - len(rows)
    wrong = f" Any of the other {others:,} counts as a wrong answer." * bool(others)
    return f"The classes are matched to the model's outputs by name.{wrong}"
