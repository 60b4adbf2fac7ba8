"""A network's own tensors, out of all that a training script keeps beside them. What is not understood is kept,
so that it is refused by name: nothing is dropped that could change an answer."""

import math
import re
from typing import NamedTuple

from robustc.errors import some_of
from robustc.networks.renaming import Tensors, without

_BOOKKEEPING = re.compile(
    r"(\w*_)?(loss|losses|criterion|metrics?|acc|accuracy|f1|auroc|confmat)(_\w*)?(\..*)?"
    r"|(\w+\.)?(n_averaged|num_updates|initted|step|decay|class_weights?|pos_weight)|(.*\.)?total_(ops|params)"
)
_NORMALISER = re.compile(r"(.*?\.?(?:new_|pixel_|_)?)(mean|mu)")
_COPY = re.compile(r"(\w*_)?(ema|swa|avg|averaged|teacher|attacker)(_\w*)?")
_HEAD = re.compile(r"(fc|head|classifier|linear)(\.\d+)?\.(weight|bias)")
_BACKBONES = ("backbone", "model", "net", "network", "encoder", "base", "base_model", "feature_extractor")
_OWN_PARTS = ("features", "blocks", "layers", "stages")  # a network without its head may have nothing else


class Unwrapped(NamedTuple):
    tensors: Tensors
    statistics: tuple[list[float], list[float]] | None  # the mean and std that a wrapper applied
    notes: list[str]  # what was left out, for the user


def unwrap(tensors: Tensors) -> Unwrapped:
    """Through DataParallel, torch.compile, Lightning, averaging and normalising wrappers, however they are nested."""
    statistics, notes, path = None, [], ""
    while True:
        if spare := [name for name in tensors if _BOOKKEEPING.fullmatch(name)]:
            notes.append(f"left out {some_of([path + name for name in spare], 3)}, which are no part of a network")
            tensors = {name: tensor for name, tensor in tensors.items() if name not in spare}
        parts = _parts(tensors)
        if copies := _copies(parts, tensors):
            kept = max((part for part in parts if part not in copies), key=lambda part: len(parts[part]))
            if copies != ["attacker"]:  # the `robustness` library's, which is the same network
                notes.append(f"took the weights under '{path}{kept}', not {some_of([repr(each) for each in copies])}")
            tensors = without(tensors, *(f"{part}." for part in copies))
        if statistics is None and "init_conv.weight" not in tensors:  # a Swish WideResNet's are read with its layout
            tensors, statistics = _without_normaliser(tensors)
        if not tensors:
            raise ValueError("it holds no layers")
        parts = _parts(tensors)
        inner = max(parts, key=lambda part: len(parts[part]))
        rest = [name for name in tensors if name not in parts[inner]]
        inside = {name.removeprefix(f"{inner}."): tensors[name] for name in parts[inner]}
        beside_its_head = inner in _BACKBONES and _is_one_head(rest) and not any(map(_HEAD.fullmatch, inside))
        if inner in _OWN_PARTS or inner in tensors or (rest and not beside_its_head):
            return Unwrapped(tensors, statistics, notes)
        tensors, path = inside | {name: tensors[name] for name in rest}, f"{path}{inner}."


def as_plain_head(tensors: Tensors, head: str) -> Tensors:
    """The one layer that stands where `head` should: a wrapper's own, or one put behind a dropout."""
    last = [name for name in tensors if _HEAD.fullmatch(name)]
    if not _is_one_head(last):
        return tensors
    return {f"{head}.{name.rpartition('.')[2]}" if name in last else name: each for name, each in tensors.items()}


def _parts(tensors: Tensors) -> dict[str, list[str]]:
    parts: dict[str, list[str]] = {}
    for name in tensors:
        parts.setdefault(name.partition(".")[0], []).append(name)
    return parts


def _copies(parts: dict[str, list[str]], tensors: Tensors) -> list[str]:
    """Averages and teachers, if there is a network beside them."""
    copies = [part for part in parts if _COPY.fullmatch(part)]
    others = sum(len(names) for part, names in parts.items() if part not in copies)
    return copies if 10 * others > len(tensors) else []


def _is_one_head(names: list[str]) -> bool:
    return len({name.rpartition(".")[0] for name in names}) == 1 and all(map(_HEAD.fullmatch, names))


def _without_normaliser(tensors: Tensors) -> tuple[Tensors, tuple[list[float], list[float]] | None]:
    for name in tensors:
        if name.count(".") > 1 or not (match := _NORMALISER.fullmatch(name)):
            continue
        if (other := match[1] + {"mean": "std", "mu": "sigma"}[match[2]]) not in tensors:
            continue
        mean, std = (tensors[each].flatten().tolist() for each in (name, other))
        if len(mean) not in (1, 3) or len(std) != len(mean) or not all(map(math.isfinite, mean + std)) or min(std) <= 0:
            raise ValueError("its mean and std are not those of an image")
        white = 255 if max(mean + std) > 2 else 1
        mean, std = ([float(f"{value / white:.6g}") for value in each] for each in (mean, std))
        return {key: tensor for key, tensor in tensors.items() if key not in (name, other)}, (mean, std)
    return tensors, None
