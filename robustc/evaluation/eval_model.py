"""A model made ready to be attacked."""

from dataclasses import dataclass, replace
from functools import cache

import torch

from robustc.attacks.search import Logits, Victim
from robustc.errors import InputError
from robustc.evaluation.report import Size
from robustc.files import content_key
from robustc.hardware import has_bf16
from robustc.models.classifier import Classifier
from robustc.speed.fold import FrozenCopy

_FEWEST_IMAGES = 16


@dataclass(frozen=True)
class EvalModel:
    victim: Victim
    identity: str  # changes whenever any of the victim's answers could
    class_count: int
    device: torch.device
    batch_size: int
    classifier: Classifier | None = None  # absent for an exported file
    size: Size | None = None  # likewise
    natural_batch_size: int | None = None  # the default, whatever the user chose

    def affordable(self, most: int) -> int:
        """How many images a side check may use: `most`, or fewer for a network that is slow on this device."""
        return min(most, max(self.natural_batch_size or self.batch_size, _FEWEST_IMAGES))

    def with_source(self, source: "EvalModel") -> "EvalModel":
        """Joined by the model on which transfer attacks are made."""
        if source.victim.guide is None:
            raise InputError("The model in --transfer-from gives no gradients to make attacks with. Give another.")
        victim = replace(self.victim, source=source.victim.guide)
        return replace(self, victim=victim, identity=content_key([self.identity, source.identity]))


def default_batch_size(side: int, device: torch.device, macs: int = 1) -> int:
    """On a CPU, small enough for the activations to stay in cache. On a GPU, large enough to fill it."""
    pixels, work, fewest, most = (2**22, 2**39, 32, 1024) if device.type == "cuda" else (2**18, 2**35, 8, 384)
    return min(max(min(pixels // side**2, work // macs) // 8 * 8, fewest), most)


def quick_logits(model: Classifier) -> Logits:
    """The same fp32 function, with BatchNorm folded, no weight gradients and convolutions rearranged for speed."""
    frozen = FrozenCopy(model)
    return lambda x: frozen(x).logits


def _in_bf16(model: Classifier, device: torch.device) -> Logits | None:
    frozen = cache(lambda: FrozenCopy(model, torch.bfloat16))
    return (lambda x: frozen()(x).logits) if has_bf16(device) else None


def from_classifier(
    model: Classifier, weights_hash: str | None, device: torch.device, batch_size: int | None = None
) -> EvalModel:
    model = model.to(device).eval().requires_grad_(False)
    size = size_of(model)
    quick, natural = quick_logits(model), default_batch_size(model.spec.input_size, device, size.macs)
    return EvalModel(
        Victim(judge=lambda x: model(x.contiguous()), guide=quick, query=quick, rough_guide=_in_bf16(model, device)),
        identity=content_key([weights_hash, model.spec.model_dump()]),
        class_count=model.spec.class_count,
        device=device,
        batch_size=batch_size or natural,
        classifier=model,
        size=size,
        natural_batch_size=natural,
    )


def size_of(model: Classifier) -> Size:
    parameters = sum(parameter.numel() for parameter in model.parameters())
    return Size(arch=model.spec.arch, width=model.spec.width, parameters=parameters, macs=model.macs())
