"""A timm or hub model, or a checkpoint, with the head that it was trained with."""

import json
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import safetensors
import torch

from robustc.errors import InputError
from robustc.files import content_key, file_hash
from robustc.manifest import ModelSpec
from robustc.models.formats.resizing import as_timm_does, as_transformers_does
from robustc.models.model import Model, quick_logits
from robustc.models.origins import licence_of
from robustc.models.stated import Stated
from robustc.networks.build import build, specify
from robustc.networks.hub_config import HubConfig
from robustc.networks.network import read_weights
from robustc.networks.pretrained import CARD_KEY, Pretrained
from robustc.preprocessing import Normalisation, Preprocessing
from robustc.recipe.locate import find_weights
from robustc.recipe.robust_weights import ROBUST, robust_weights
from robustc.recipe.schema import HUB, TIMM_WEIGHTS, Shape, architecture
from robustc.report.records import Origin, Size

_TRIAL_SIZE = 32  # for a network that takes any size, and does not state one


def open_checkpoint(name: str, stated: Stated, device: torch.device) -> Model:
    arch, location, own = _arch_and_weights(name, stated)
    shape, said = Shape(weights=location, width=own.width if own else 1.0), stated.preprocessing
    weights, traits = read_weights(arch, shape)
    assert weights is not None
    own_size = own.image_size if own else traits.processed_size or traits.input_size
    spec = specify(
        arch,
        shape.model_copy(update={"input_size": None if own else said.size or None}),
        class_count=2,
        channels=1,
        image_size=said.size or own_size or _TRIAL_SIZE,
        statistics=([0.0] * 3, [1.0] * 3),
        traits=traits,
        frozen=True,
    )
    if not (outputs := weights.output_count(build(spec))):
        raise InputError(
            f"{name} has no last layer that gives classes, so there is nothing to fool. "
            f"It can still teach: robustc distill photos --set teacher.arch={arch}"
        )
    size, channels, local = own.image_size if own else spec.input_size, len(spec.mean), Path(location).exists()
    preprocessing = Preprocessing(
        size=size if own_size or spec.built_by_timm else 0,
        channels=channels,
        profiles=False,
        normalisation=Normalisation() if spec.levels else Normalisation(tuple(spec.mean), tuple(spec.std)),
        states_normalisation=bool(traits.states_normalisation or not local),
    )
    # Several normalisations may have to be tried, so the network does none, unless that must follow its levelling.
    bare = {} if spec.levels else {"mean": [0.0] * channels, "std": [1.0] * channels}
    sizes = {"channels": channels, "image_size": size, "antialias": bool(own and own.antialias), "class_count": outputs}
    network = build(spec.model_copy(update=bare | sizes))
    weights.load_into(network, list(range(outputs)))
    network, sha256 = network.to(device).eval().requires_grad_(False), file_hash(weights.path)
    title, quick = Path(name).name if local else name, quick_logits(network)
    return Model(
        logits=network,
        gradients=quick,
        query=quick,
        plain=network,
        identity=content_key([sha256, network.spec.model_dump()]),
        device=device,
        classes=weights.labels or [],
        preprocessing=preprocessing._replace(fit=own.fit) if own else _as_published(preprocessing, weights, spec),
        name=location if local else name,
        title=title,
        size=Size(arch=spec.arch, width=1, parameters=sum(each.numel() for each in network.parameters()), macs=0),
        origin=Origin(role="model", name=title, licence=licence_of(arch, location), sha256=sha256),
        assumed=[weights.choice] if weights.choice else [],
        gives_logits=True,
        fixed_size=own is not None,
    )


def _arch_and_weights(name: str, stated: Stated) -> tuple[str, str, ModelSpec | None]:
    """And the description that a file of robustc's own carries."""
    if name.startswith(ROBUST):
        return robust_weights(name).arch, find_weights(name), None
    path = Path(name).expanduser()
    if not path.exists() and not stated.arch:
        try:
            arch = architecture(name)
        except ValueError as error:
            cure = " For a file of a repository, add --arch." * (name.count("/") > 1)
            raise InputError(f"{error}{cure}") from None
        return arch, arch if arch.startswith(HUB) else TIMM_WEIGHTS, None
    location = TIMM_WEIGHTS if name.lower() == stated.arch and name.lower().startswith("timm/") else None
    location = location or find_weights(f"{HUB}{name}" if name.startswith("timm/") and not path.exists() else name)
    with suppress(safetensors.SafetensorError, OSError, LookupError, TypeError, ValueError):
        with safetensors.safe_open(location, "pt") as file:
            own = ModelSpec.model_validate(json.loads(file.metadata()[CARD_KEY])["model"])
        return own.arch, location, own
    described = path.is_dir() or path.stem in ("model", "pytorch_model")
    if stated.arch is None and not (described and HubConfig.read(path if path.is_dir() else path.parent).kind):
        raise InputError(f"{name} does not say what network it is. Add --arch, like resnet18 or timm/NAME.")
    return stated.arch or f"{HUB}local/{path.resolve().name}", location, None


def _as_published(preprocessing: Preprocessing, weights: Pretrained, spec: ModelSpec) -> Preprocessing:
    config = weights.config
    if config.preprocessing:
        return as_transformers_does(preprocessing._replace(size=spec.input_size), config.preprocessing)
    if of_timm := config.config.get("pretrained_cfg"):
        return as_timm_does(preprocessing, of_timm)
    if spec.arch.startswith("timm/"):
        from robustc.networks.timm_adapter import timm_config

        return as_timm_does(preprocessing, asdict(timm_config(spec.arch.removeprefix("timm/"))))
    return preprocessing
