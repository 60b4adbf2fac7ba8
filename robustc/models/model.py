"""A classifier of any kind, as students, teachers, baselines, the demo and the export gate all meet it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from robustc.attacks.search import Logits, Victim
from robustc.errors import InputError
from robustc.files import content_key
from robustc.manifest import ModelCard, ThreatRecord
from robustc.networks.classifier import Classifier
from robustc.preprocessing import Preprocessing
from robustc.report.records import Origin, Size
from robustc.runs import Run
from robustc.speed.fold import FrozenCopy

_FEWEST_IMAGES = 16


@dataclass(frozen=True, kw_only=True)
class Model(Victim):
    """robustc's own take pixels in [0, 1] and give logits. Anyone else's do so once `adapt.py` has seen to them."""

    identity: str  # changes whenever any of its answers could
    device: torch.device
    classes: list[str]  # the names of its outputs, as far as they are known
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    name: str = ""  # its path, or its name on a hub
    title: str = ""
    size: Size | None = None  # an exported file has none
    threat: ThreatRecord | None = None  # that it was trained for
    runtime: str | None = None  # what runs it, if torch does not
    gradients_from: str | None = None
    why_no_gradients: str | None = None
    warnings: list[str] = field(default_factory=list)
    usual_batch_size: int = 8
    chosen_batch_size: int | None = None

    # Of robustc's own:
    card: ModelCard | None = None
    run: Run | None = None  # whose student it is
    classifier: Classifier | None = None
    graph: Callable[..., torch.Tensor] | None = None  # an exported file's, as a TorchGraph

    # Of anyone else's:
    origin: Origin | None = None
    assumed: list[str] = field(default_factory=list)
    rows: list[int] = field(default_factory=list)  # its output for each of the data's classes
    plain: Logits | None = None  # `gradients` in ordinary torch operations, which can be counted
    tolerance: float = 0.01  # how far `gradients` may be from `logits`, as a share of their spread
    gives_logits: bool = False  # if not, its outputs may be probabilities
    sure_of_classes: bool = False  # then they are matched by name alone
    fixed_size: bool = False
    takes_arrays_as_given: bool = False
    in_memory: bool = False

    @property
    def batch_size(self) -> int:
        return self.chosen_batch_size or self.usual_batch_size

    @property
    def threshold(self) -> float | None:
        """The least sureness, which is the largest logit, at which it is sure."""
        return self.card.abstention.threshold if self.card and self.card.abstention else None

    def affordable(self, most: int) -> int:
        """How many images a side check may use: `most`, or fewer for a network that is slow on this device."""
        return min(most, max(self.usual_batch_size, _FEWEST_IMAGES))

    def with_source(self, other: "Model") -> "Model":
        """Joined by the model on which transfer attacks are made."""
        if other.gradients is None:
            raise InputError("The model in --transfer-from gives no gradients to make attacks with. Give another.")
        return replace(self, source=other.gradients, identity=content_key([self.identity, other.identity]))

    def wrapped(self, around: Callable[[Logits], Logits]) -> "Model":
        names = "logits", "gradients", "query", "source", "plain"
        functions: dict[str, Any] = {name: around(each) for name in names if (each := getattr(self, name))}
        return replace(self, **functions)


def of_card(card: ModelCard) -> dict[str, Any]:
    """The fields that a run or an exported file states."""
    stated = {"classes": card.classes, "threat": card.threat, "preprocessing": Preprocessing.of(card)}
    return stated | {"card": card, "sure_of_classes": True}


def default_batch_size(side: int, device: torch.device, macs: int = 1) -> int:
    """On a CPU, small enough for the activations to stay in cache. On a GPU, large enough to fill it."""
    pixels, work, fewest, most = (2**22, 2**39, 32, 1024) if device.type == "cuda" else (2**18, 2**35, 8, 384)
    return min(max(min(pixels // side**2, work // macs) // 8 * 8, fewest), most)


def quick_logits(network: Classifier) -> Logits:
    """The same fp32 function, with BatchNorm folded, no weight gradients and convolutions rearranged for speed."""
    frozen = FrozenCopy(network)
    return lambda x: frozen(x).logits


def from_classifier(network: Classifier, weights_hash: str | None, device: torch.device) -> Model:
    network = network.to(device).eval().requires_grad_(False)
    size, quick = size_of(network), quick_logits(network)
    return Model(
        logits=lambda x: network(x.contiguous()),
        gradients=quick,
        query=quick,
        identity=content_key([weights_hash, network.spec.model_dump()]),
        device=device,
        classes=[str(row) for row in range(network.spec.class_count)],
        size=size,
        usual_batch_size=default_batch_size(network.spec.input_size, device, size.macs),
        classifier=network,
    )


def size_of(network: Classifier) -> Size:
    parameters = sum(parameter.numel() for parameter in network.parameters())
    return Size(arch=network.spec.arch, width=network.spec.width, parameters=parameters, macs=network.macs())
