"""From a recipe's `arch` and `weights` to a network that is ready to run."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from robustc.classes import renamed_classes
from robustc.console import say, warn
from robustc.errors import InputError, some_of
from robustc.manifest import ModelSpec
from robustc.networks.build import Traits, build, specify
from robustc.networks.classifier import Classifier
from robustc.networks.hub import config_folder, weights_file
from robustc.networks.hub_config import HubConfig
from robustc.networks.pretrained import Pretrained
from robustc.recipe.schema import HUB, Shape


class Network(NamedTuple):
    model: Classifier  # holds the weights; its `spec` rebuilds it with no hub
    weights: Pretrained | None
    head_rows: list[int] | None  # the weights' output for each class. With weights and None, the head is all zeros.


def open_network(
    arch: str,
    shape: Shape,
    *,
    classes: Sequence[str],
    channels: int,
    image_size: int,
    statistics: tuple[list[float], list[float]],
    frozen: bool = False,
) -> Network:
    """A `frozen` network keeps the input size that it was trained at, and comes in eval mode."""
    weights, traits = read_weights(arch, shape)
    spec = specify(
        arch,
        shape,
        class_count=len(classes),
        channels=channels,
        image_size=image_size,
        statistics=statistics,
        traits=traits,
        frozen=frozen,
    )
    model, rows = build(spec).train(not frozen), None
    if weights:
        rows = weights.head_rows(model, list(classes))
        weights.load_into(model, rows)
        if weights.choice:
            say(weights.choice)
        if rows is None and not frozen and (known := weights.known_rows(classes)):
            new = [name for place, name in enumerate(classes) if place not in known]
            say(f"The start knows {len(known):,} of the classes, and keeps them. New: {some_of(new, 5)}.")
        elif rows is None and Path(shape.weights or "").is_file() and (outputs := weights.output_count(model)):
            say(f"The {outputs:,} outputs of {weights.path.name} are not these {len(classes):,} classes.")
        if frozen and rows and (pairs := renamed_classes(list(classes), rows, weights.labels)):
            warn(f"{arch} has other names for its classes, so they are taken in order: {some_of(pairs, 3)}.")
    return Network(model, weights, rows)


def at_input_size(spec: ModelSpec, size: int) -> ModelSpec:
    """A bilinear halving is the average over blocks already, so it needs no antialiasing."""
    return spec.model_copy(update={"input_size": size, "antialias": size < spec.image_size != 2 * size})


def runs_at_both(spec: ModelSpec, size: int, other: int) -> bool:
    """With one set of weights. A ViT has a position for each patch, and so cannot."""
    if not spec.built_by_timm:
        return True
    try:
        first, second = (build(at_input_size(spec, each)).state_dict().values() for each in (size, other))
    except InputError:
        return False
    return [each.shape for each in first] == [each.shape for each in second]


def read_weights(arch: str, shape: Shape) -> tuple[Pretrained | None, Traits]:
    location = shape.weights or (arch if arch.startswith(HUB) else None)
    config = None
    if arch.startswith(HUB) and not Path(location or "").exists():
        config = HubConfig.read(config_folder(arch))
        config.described(arch, Traits())  # refuse what cannot be built before fetching its weights
    weights = Pretrained.read(weights_file(location, arch), arch) if location else None
    traits = weights.traits if weights else Traits()
    if weights and arch.startswith(HUB) and traits.definition is None:
        config = config or (weights.config if weights.config.kind else HubConfig.read(config_folder(arch)))
        traits = config.described(arch, traits)
    return weights, traits
