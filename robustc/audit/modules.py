"""A torch module that a Python program hands over. It is run where it lies, and left as it was."""

import copy
import hashlib
import uuid
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from robustc.audit.foreign import Foreign, Preprocessing, timm_resizing
from robustc.errors import InputError
from robustc.evaluation.eval_model import quick_logits
from robustc.evaluation.report import Origin
from robustc.manifest import ThreatRecord
from robustc.models.classifier import Classifier, evaluating
from robustc.models.hub_config import HubConfig


def open_module(module: nn.Module, device: torch.device) -> Foreign:
    first = next((each for each in module.parameters() if each.is_floating_point()), torch.empty(0))
    if first.dtype in (torch.float16, torch.bfloat16):  # rounding would hide its gradients
        module, first = copy.deepcopy(module).float(), first.float()

    def run(x: Tensor) -> Tensor:
        with evaluating(module):
            return _scores(module(x.to(first.device, first.dtype).contiguous())).to(x.device, torch.float32)

    name, config = type(module).__name__, getattr(module, "pretrained_cfg", None)
    stem = next((each for each in module.parameters() if each.dim() == 4 and each.shape[1] in (1, 3)), None)
    foreign = Foreign(
        name=name,
        arch=name,
        origin=Origin(role="model", name=name, sha256=_hash(module)),
        identity=uuid.uuid4().hex,  # its code may have changed, though its weights have not
        parameters=sum(each.numel() for each in module.parameters()),
        run=run,
        plain=run,
        preprocessing=Preprocessing(channels=None if stem is None else stem.shape[1]),
        labels=_labels(module),
        in_memory=True,
    )
    if isinstance(module, Classifier):
        return _of_a_run(foreign, module, device)
    if not isinstance(config, Mapping) or "mean" not in config:
        return foreign
    size, channels = config["input_size"][-1], foreign.preprocessing.channels
    tiled = getattr(getattr(module, "patch_embed", None), "img_size", None)
    stated = Preprocessing(
        size=tiled[0] if tiled else size,
        channels=channels,
        mean=list(config["mean"])[:channels],
        std=list(config["std"])[:channels],
        states_normalisation=True,
        **timm_resizing(dict(config)),
    )
    return replace(foreign, arch=f"timm/{config.get('architecture', name)}", preprocessing=stated)


def _of_a_run(foreign: Foreign, student: Classifier, device: torch.device) -> Foreign:
    spec, threat = student.spec, getattr(student, "threat", None)
    stated = Preprocessing(spec.image_size, (spec.image_size,) * 2, spec.channels, [0.0], [1.0], True, spec.fit)
    return replace(
        foreign,
        arch=spec.arch,
        quick=quick_logits(copy.deepcopy(student).to(device)),
        preprocessing=replace(stated, profiles=True, white_level=spec.white_level),
        gives_logits=True,
        threat=threat and ThreatRecord(**threat),
    )


def _scores(output: Any) -> Tensor:
    output = output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", output)
    output = output[0] if isinstance(output, tuple | list) else output
    if not isinstance(output, Tensor) or not output.is_floating_point():
        raise InputError("The module gives no scores. Have it return a float tensor of logits or probabilities.")
    return output.reshape(len(output), -1)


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
