"""Weights that were trained elsewhere: reading them without running code, and loading them whole or not at all."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, cast

import torch

from robustc.classes import IMAGENET_CLASSES, known_rows, match_classes, usable_labels
from robustc.errors import InputError, first_line, some_of
from robustc.manifest import ModelSpec
from robustc.networks.build import Traits
from robustc.networks.classifier import Classifier
from robustc.networks.hub_config import HubConfig
from robustc.networks.layouts import translate
from robustc.networks.renaming import Tensors
from robustc.networks.weight_files import read_weight_file
from robustc.networks.wrappers import as_plain_head, unwrap
from robustc.recipe.schema import HUB

CARD_KEY = "robustc"  # in the metadata of a student.safetensors


@dataclass(frozen=True)
class Pretrained:
    path: Path
    tensors: Tensors
    traits: Traits
    classes: list[str] | None  # known only for our own files
    config: HubConfig = field(default_factory=lambda: HubConfig({}, {}))
    choice: str | None = None  # says what was taken, if the file holds more than the network
    saved_labels: list[str] | None = None

    @classmethod
    def read(cls, path: Path, arch: str) -> "Pretrained":
        raw, metadata, chosen, labels = read_weight_file(path)
        try:
            unwrapped = unwrap(raw)
            tensors, traits = translate(unwrapped, arch, path.stem)
        except (LookupError, RuntimeError, ValueError) as error:
            raise InputError(f"{path} is not a whole {arch} ({first_line(error)}). Check arch and the file.") from None
        notes = [*filter(None, [chosen]), *unwrapped.notes]
        choice = f"{path.name}: {'; '.join(notes)}. To use other weights, save them alone." if notes else None
        try:
            if CARD_KEY in metadata:
                card = json.loads(metadata[CARD_KEY])
                spec = ModelSpec.model_validate(card["model"])
                if _network_of(spec.arch) != _network_of(arch):
                    raise InputError(f"{path} holds a {spec.arch}, not a {arch}. Set arch to match.")
                stated: dict[str, Any] = {each.name: getattr(spec, each.name, None) for each in fields(Traits)}
                traits = Traits(**stated)
                return cls(path, tensors, replace(traits, states_normalisation=True), card["classes"])
            if path.stem not in ("model", "pytorch_model"):  # as timm and transformers name them
                return cls(path, tensors, traits, None, choice=choice, saved_labels=labels)
            config = HubConfig.read(path.parent)
            if not arch.startswith(HUB):
                config.check_activation()
            return cls(path, tensors, config.traits(traits), None, config, choice, labels)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"The settings that come with {path} are damaged ({first_line(error)}).") from None

    @property
    def labels(self) -> list[str] | None:
        return self.classes or self.config.labels or self.saved_labels

    def output_count(self, model: Classifier) -> int:
        """Of these weights' own head; 0 if they have none."""
        return len(self._for(model).get(_head_weight(model), ()))

    def head_rows(self, model: Classifier, classes: list[str]) -> list[int] | None:
        """For each of `classes`, the output of these weights that stands for it. None if some class has none."""
        labels, synsets = self.classes or usable_labels(self.labels, self.output_count(model)), []
        if len(labels) == IMAGENET_CLASSES and not self.classes:
            from timm.data import ImageNetInfo

            synsets = ImageNetInfo("imagenet-1k").label_names()
        match = match_classes(classes, labels, names_only=bool(self.classes), also=synsets)
        return match.rows if match else None

    def known_rows(self, classes: Sequence[str]) -> dict[int, int]:
        """For each of `classes` that an earlier student has by name, its output there."""
        return known_rows(classes, self.classes or ())

    def load_into(self, model: Classifier, head_rows: list[int] | None, classes: Sequence[str] = ()) -> None:
        """With no `head_rows` the head starts undecided, but for any `classes` that these weights know."""
        wanted, given, known = model.state_dict(), self._for(model), {} if head_rows else self.known_rows(classes)
        for name in model.head_names():
            if known:  # a new class starts as the average one
                old, given[name] = given[name], given[name].mean(0).expand_as(wanted[name]).clone()
                given[name][list(known)] = old[list(known.values())]
            elif head_rows is None:
                given[name] = torch.zeros_like(wanted[name])
            elif name in given and len(given[name]) > max(head_rows):
                given[name] = given[name][head_rows]
        problems = [f"{name} is missing" for name in wanted if name not in given and "num_batches_tracked" not in name]
        for name, tensor in given.items():
            if name not in wanted:
                problems.append(f"{name} is not part of it")
            elif tensor.shape != wanted[name].shape:
                problems.append(f"{name} is {list(tensor.shape)}, not {list(wanted[name].shape)}")
            elif not tensor.isfinite().all():
                problems.append(f"{name} holds NaN or infinity")
        heads = {getattr(module, "num_heads", None) for module in model.modules()} - {None}
        stated = self.config.vision.get("num_attention_heads")
        if stated and heads and heads != {stated}:  # no shape would show it
            problems.append(f"it has {stated} attention heads, not {min(heads)}")  # type: ignore[type-var]
        if problems:
            shown = [problem.removeprefix("backbone.").removeprefix("model.") for problem in problems]
            raise InputError(
                f"{self.path} does not fit {model.spec.arch}: {some_of(shown, 3)}. "
                "Set arch, width and stem_stride to those of these weights."
            )
        model.load_state_dict(wanted | given)

    def _for(self, model: Classifier) -> Tensors:
        prefix, backbone = "backbone.model." if model.spec.built_by_timm else "backbone.", cast(Any, model.backbone)
        tensors, head = self.tensors, _head_weight(model).removeprefix(prefix).removesuffix(".weight")
        if model.spec.built_by_timm:
            tensors = backbone.adapted(tensors, resample_patches=model.spec.patch_size is not None)
        own = {name.removeprefix(prefix) for name in model.state_dict()}
        spare = as_plain_head({name: each for name, each in tensors.items() if name not in own}, head)
        if f"{head}.weight" not in tensors:
            tensors = {name: each for name, each in tensors.items() if name in own} | spare
        return {prefix + name: tensor for name, tensor in tensors.items()}


def _head_weight(model: Classifier) -> str:
    return min(name for name in model.head_names() if name.endswith("weight"))


def _network_of(arch: str) -> str:
    """Without the timm tag or the revision, which name only weights."""
    return arch.partition("@" if arch.startswith(HUB) else ".")[0]
