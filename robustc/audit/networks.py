"""A timm or hub model, or a checkpoint, with the head that it was trained with."""

import json
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors
import torch

from robustc.audit.foreign import Foreign, Preprocessing, timm_resizing, transformers_resizing
from robustc.audit.hints import Hints
from robustc.errors import InputError
from robustc.evaluation.eval_model import quick_logits
from robustc.evaluation.origins import licence_of
from robustc.evaluation.report import Origin
from robustc.files import content_key, file_hash
from robustc.manifest import ModelSpec
from robustc.models.build import build, specify
from robustc.models.hub_config import HubConfig
from robustc.models.network import read_weights
from robustc.models.pretrained import CARD_KEY, Pretrained
from robustc.recipe.locate import find_weights
from robustc.recipe.robust_weights import ROBUST, robust_weights
from robustc.recipe.schema import HUB, TIMM_WEIGHTS, Shape, architecture

_TRIAL_SIZE = 32  # for a network that takes any size, and does not state one


def open_named_network(name: str, hints: Hints, device: torch.device) -> Foreign:
    arch, location, own = _arch_and_weights(name, hints)
    shape = Shape(weights=location, width=own.width if own else 1.0)
    weights, traits = read_weights(arch, shape)
    assert weights is not None
    stated_size = own.image_size if own else traits.processed_size or traits.input_size
    spec = specify(
        arch,
        shape.model_copy(update={"input_size": None if own else hints.image_size}),
        class_count=2,
        channels=1,
        image_size=hints.image_size or stated_size or _TRIAL_SIZE,
        statistics=([0.0] * 3, [1.0] * 3),
        traits=traits,
        frozen=True,
    )
    sized = bool(stated_size or spec.built_by_timm)
    size = own.image_size if own else spec.input_size
    # Normalisation is left to the caller, who may have to try several, unless it must come after the model's levelling.
    bare = {"mean": [0.0] * len(spec.mean), "std": [1.0] * len(spec.mean)}
    preprocessing = Preprocessing(
        size=size if sized else None,
        sides=(size, size) if sized else None,
        channels=len(spec.mean),
        mean=bare["mean"] if spec.levels else spec.mean,
        std=bare["std"] if spec.levels else spec.std,
        states_normalisation=bool(traits.states_normalisation or not Path(location).exists()),
        **({"fit": own.fit} if own else _resizing(weights, spec)),
    )
    if not (outputs := weights.output_count(build(spec))):
        raise InputError(
            f"{name} has no last layer that gives classes, so there is nothing to fool. "
            f"It can still teach: robustc distill photos --set teacher.arch={arch}"
        )
    sizes = {"channels": len(spec.mean), "image_size": size, "antialias": bool(own and own.antialias)}
    model = build(spec.model_copy(update=({} if spec.levels else bare) | sizes | {"class_count": outputs}))
    weights.load_into(model, list(range(outputs)))
    model, sha256 = model.to(device).eval().requires_grad_(False), file_hash(weights.path)
    return Foreign(
        name=location if Path(location).exists() else name,
        arch=model.spec.arch,
        origin=Origin(
            role="model",
            name=Path(name).name if Path(location).exists() else name,
            licence=licence_of(arch, location),
            sha256=sha256,
        ),
        identity=content_key([sha256, model.spec.model_dump()]),
        parameters=sum(each.numel() for each in model.parameters()),
        run=model,
        plain=model,
        quick=quick_logits(model),
        preprocessing=preprocessing,
        labels=weights.labels,
        gives_logits=True,
        notes=[weights.choice] if weights.choice else [],
    )


def _arch_and_weights(name: str, hints: Hints) -> tuple[str, str, ModelSpec | None]:
    """And the description that a file of robustc's own carries."""
    if name.startswith(ROBUST):
        return robust_weights(name).arch, find_weights(name), None
    path = Path(name).expanduser()
    if not path.exists() and not hints.arch:
        try:
            arch = architecture(name)
        except ValueError as error:
            cure = " For a file of a repository, add --arch." * (name.count("/") > 1)
            raise InputError(f"{error}{cure}") from None
        return arch, arch if arch.startswith(HUB) else TIMM_WEIGHTS, None
    location = TIMM_WEIGHTS if name.lower() == hints.arch and name.lower().startswith("timm/") else None
    location = location or find_weights(f"{HUB}{name}" if name.startswith("timm/") and not path.exists() else name)
    with suppress(safetensors.SafetensorError, OSError, LookupError, TypeError, ValueError):
        with safetensors.safe_open(location, "pt") as file:
            own = ModelSpec.model_validate(json.loads(file.metadata()[CARD_KEY])["model"])
        return own.arch, location, own
    described = path.is_dir() or path.stem in ("model", "pytorch_model")
    if hints.arch is None and not (described and HubConfig.read(path if path.is_dir() else path.parent).kind):
        raise InputError(f"{name} does not say what network it is. Add --arch, like resnet18 or timm/NAME.")
    return hints.arch or f"{HUB}local/{path.resolve().name}", location, None


def _resizing(weights: Pretrained, spec: ModelSpec) -> dict[str, Any]:
    config = weights.config
    if config.preprocessing:
        return transformers_resizing(config.preprocessing, spec.input_size)
    if of_timm := config.config.get("pretrained_cfg"):
        return timm_resizing(of_timm)
    if spec.arch.startswith("timm/"):
        from robustc.models.timm_adapter import timm_config

        return timm_resizing(asdict(timm_config(spec.arch.removeprefix("timm/"))))
    return {}
