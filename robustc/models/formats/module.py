"""A torch module that a Python program hands over. It is run where it lies, and left as it was."""

import copy
import hashlib
import math
import uuid
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from robustc.errors import InputError, some_of
from robustc.manifest import ThreatRecord
from robustc.models.formats.resizing import as_timm_does
from robustc.models.model import Model, quick_logits
from robustc.networks.classifier import Classifier, evaluating
from robustc.networks.hub_config import HubConfig
from robustc.preprocessing import Normalisation, Preprocessing
from robustc.report.records import Origin, Size


def open_module(module: nn.Module, output: str | None, device: torch.device) -> Model:
    first = next((each for each in module.parameters() if each.is_floating_point()), torch.empty(0))
    if first.dtype in (torch.float16, torch.bfloat16):  # rounding would hide its gradients
        module, first = copy.deepcopy(module).float(), first.float()

    def run(x: Tensor) -> Tensor:
        with evaluating(module):
            return _scores(module(x.to(first.device, first.dtype).contiguous()), output).to(x.device, torch.float32)

    name, config = type(module).__name__, getattr(module, "pretrained_cfg", None)
    stem = next((each for each in module.parameters() if each.dim() == 4 and each.shape[1] in (1, 3)), None)
    arch, preprocessing = name, Preprocessing(channels=0 if stem is None else stem.shape[1], profiles=False)
    if isinstance(config, Mapping) and "mean" in config:
        tiled = getattr(getattr(module, "patch_embed", None), "img_size", None)
        height, width = tiled or config["input_size"][-2:]
        mean, std = (tuple(config[key])[: preprocessing.channels or None] for key in ("mean", "std"))
        arch, preprocessing = f"timm/{config.get('architecture', name)}", as_timm_does(preprocessing, config)
        preprocessing = preprocessing._replace(
            size=height, width=width, normalisation=Normalisation(mean, std), states_normalisation=True
        )
    arch = module.spec.arch if isinstance(module, Classifier) else arch
    model = Model(
        logits=run,
        gradients=run,
        query=run,
        plain=run,
        identity=uuid.uuid4().hex,  # its code may have changed, though its weights have not
        device=device,
        classes=_labels(module) or [],
        preprocessing=preprocessing,
        name=name,
        title=name,
        size=Size(arch=arch, width=1, parameters=sum(each.numel() for each in module.parameters()), macs=0),
        origin=Origin(role="model", name=name, sha256=_hash(module)),
        tolerance=math.inf,  # it is its own stand-in, and differs from itself only if it is random
        takes_arrays_as_given=True,
        in_memory=True,
    )
    return _of_a_run(model, module) if isinstance(module, Classifier) else model


def _of_a_run(model: Model, student: Classifier) -> Model:
    spec, threat = student.spec, getattr(student, "threat", None)
    quick = quick_logits(copy.deepcopy(student).to(model.device))
    own = Preprocessing(spec.image_size, spec.channels, spec.fit, spec.white_level, states_normalisation=True)
    return replace(
        model,
        gradients=quick,
        query=quick,
        preprocessing=own,
        threat=threat and ThreatRecord(**threat),
        gives_logits=True,
        fixed_size=True,
        takes_arrays_as_given=False,
    )


def _scores(given: Any, name: str | None) -> Tensor:
    """`name` is a key, a field or a place among several outputs."""
    if isinstance(given, tuple | list):
        names = getattr(given, "_fields", None) or [str(place) for place in range(len(given))]
        given, name = dict(zip(names, given, strict=True)), name or ("logits" if "logits" in names else names[0])
    if isinstance(given, Mapping):
        if (name or "logits") not in given:
            raise InputError(f"The module gives {some_of(list(map(str, given)))}. Name its scores with output.")
        given = given[name or "logits"]
    elif not isinstance(given, Tensor):
        given = getattr(given, name or "logits", None)
    if not isinstance(given, Tensor) or not given.is_floating_point():
        raise InputError("The module gives no scores. Have it return a float tensor of logits or probabilities.")
    return given.reshape(len(given), -1)


def _labels(module: nn.Module) -> list[str] | None:
    if isinstance(names := getattr(module, "classes", None), list | tuple):
        return [str(name) for name in names]
    config = getattr(module, "pretrained_cfg", None)
    config = dict(config) if isinstance(config, Mapping) else {}
    if of_transformers := getattr(getattr(module, "config", None), "id2label", None):
        config["id2label"] = {str(row): name for row, name in of_transformers.items()}
    return HubConfig(config, {}).labels


def _hash(module: nn.Module) -> str:
    digest = hashlib.sha256()
    for tensor in module.state_dict().values():
        if isinstance(tensor, Tensor) and not tensor.is_quantized:
            digest.update(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
