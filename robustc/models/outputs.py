"""Matching the classes of a model that must be used as it is. Training could give it a new head instead."""

from robustc.classes import IMAGENET_CLASSES, Match, match_classes, short_name, unknown_classes, usable_labels
from robustc.errors import InputError, some_of
from robustc.models.model import Model


class UnknownClasses(InputError):
    def __init__(self, cause: str, cure: str) -> None:
        super().__init__(f"{cause} {cure}")
        self.cause = cause


def match_outputs(model: Model, classes: list[str], named: bool, outputs: int) -> tuple[Match, list[str]]:
    """And the name of each output, which is empty if it has none."""
    sure = model.sure_of_classes
    if sure and len(model.classes) != outputs:
        raise InputError(
            f"--classes has {len(model.classes):,} names, and the model has {outputs:,} outputs. Name each."
        )
    labels = model.classes if sure else usable_labels(model.classes, outputs)
    imagenet = _imagenet() if outputs == IMAGENET_CLASSES and not sure else []
    labels = labels if any(labels) else imagenet or labels
    if not named:
        if len(classes) > outputs:
            raise InputError(f"The labels run up to {len(classes) - 1}, and the model has only {outputs:,} outputs.")
        return Match(list(range(len(classes))), "order"), labels
    if match := match_classes(classes, labels, sure, also=imagenet):
        return match, labels
    if not sure and all(name.isdecimal() and int(name) < outputs for name in classes):
        return Match([int(name) for name in classes], "number"), labels
    unknown, known = some_of(unknown_classes(classes, labels)), some_of([short_name(label) for label in labels])
    if model.card:
        cause = f"{model.name} has other classes ({known}), and none is {unknown}."
        raise UnknownClasses(cause, "Give a model that was trained on the same classes.")
    cause = f"None of the model's {outputs:,} outputs is known to be {unknown}." + f" They are {known}." * any(labels)
    raise UnknownClasses(cause, "Name every output, in order, with --classes, or rename the data's classes.")


def _imagenet() -> list[str]:
    from timm.data import ImageNetInfo

    info = ImageNetInfo("imagenet-1k")
    return [f"{synset}, {info.label_name_to_description(synset, detailed=False)}" for synset in info.label_names()]
