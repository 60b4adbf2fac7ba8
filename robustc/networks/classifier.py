"""A network together with its own preprocessing, so that every caller hands it the same [0, 1] pixels."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from robustc.console import warn
from robustc.manifest import ModelSpec
from robustc.networks.sureness import Sureness

_MOST_LIFT = 1 / 4  # of a channel's darkest pixel above black, as a share of its range
_LEAST_RANGE = 1 / 32  # a blank image is not stretched until its noise fills the scale


class Output(NamedTuple):
    features: Tensor  # pooled, as the last layer sees them
    logits: Tensor


Net = Callable[[Tensor], Output]


class PooledHead(nn.Linear):
    """Average pooling and the last layer, kept out of bf16: it is cheap, and attacks follow small changes in logits."""

    def forward(self, maps: Tensor) -> Output:  # type: ignore[override]
        with torch.autocast(maps.device.type, enabled=False):
            features = maps.to(self.weight.dtype).mean((2, 3))
            return Output(features, super().forward(features))


def scaled(channels: int, width: float) -> int:
    """A channel count at this width: a multiple of 8, which vector units and tensor cores want, at most 10% lower."""
    rounded = max(8, int(channels * width + 4) // 8 * 8)
    return rounded + 8 if rounded < 0.9 * channels * width else rounded


def levelled(x: Tensor) -> Tensor:
    """Each channel stretched from black to its own brightest pixel, as a photo editor's auto levels does.

    This undoes a change of exposure, white balance or contrast. Most photos span the scale already, so it leaves them,
    and the size of an attack on them, much as they are.
    """
    x = x.contiguous()  # with three channels last, a CPU cannot vectorise this
    darkest, white = x.amin((2, 3), keepdim=True), x.amax((2, 3), keepdim=True)
    # The channels share a black, which keeps the colours, unless that would leave one with little contrast.
    black = torch.maximum(darkest.amin(1, keepdim=True), darkest - (white - darkest) * _MOST_LIFT)
    # Not a clamp, whose ONNX operator the quantiser takes for a ReLU6.
    return (x - black) / torch.maximum(white - black, x.new_full((), _LEAST_RANGE))


def resized(x: Tensor, spec: ModelSpec) -> Tensor:
    """Antialiasing is an average over blocks: every runtime has that, and TensorRT has no antialiased resize."""
    if x.shape[2:] == (spec.input_size, spec.input_size):
        return x
    block = -(-spec.image_size // spec.input_size) if spec.antialias else 1
    if block * spec.input_size != spec.image_size:
        x = functional.interpolate(x, size=block * spec.input_size, mode="bilinear")
    return functional.avg_pool2d(x, block) if block > 1 else x


class Classifier(nn.Module):
    """Takes float pixels in [0, 1], NCHW, and returns logits."""

    mean: Tensor
    std: Tensor
    classes: list[str]  # these two only on a run's student
    threat: dict[str, Any]

    def __init__(self, backbone: nn.Module, spec: ModelSpec) -> None:
        super().__init__()
        self.backbone, self.spec = backbone, spec
        self.sureness: Sureness | None = None  # a trained student has one
        self.register_buffer("mean", torch.tensor(spec.mean).view(1, -1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(spec.std).view(1, -1, 1, 1), persistent=False)

    @property
    def image_size(self) -> int:
        return self.spec.image_size

    def plain_state_dict(self) -> dict[str, Tensor]:
        """Under the names that timm or torchvision gives them. That network takes normalised pixels."""
        if self.spec.levels:
            warn("These weights expect each channel to be stretched from 0 to 1 first. See docs/light.md.")
        network: Any = self.backbone.model if self.spec.built_by_timm else self.backbone
        return network.state_dict()

    def outputs(self, x: Tensor) -> Output:
        x = resized(x, self.spec)
        x = levelled(x) if self.spec.levels else x
        # Broadcasting also gives grey pixels the three channels that timm's models expect.
        features, logits = (each.to(self.mean.dtype) for each in self.backbone((x - self.mean) / self.std))
        return Output(features, self.sureness(features, logits) if self.sureness else logits)

    def forward(self, x: Tensor) -> Tensor:
        return self.outputs(x).logits

    def blank_images(self, count: int = 2) -> Tensor:
        return self.mean.new_full((count, self.spec.channels, self.spec.image_size, self.spec.image_size), 0.5)

    def head_names(self) -> set[str]:
        """The tensors of the last layer, which has a row for each class."""
        of_timm: list[nn.Module] = getattr(self.backbone, "heads", list)()
        return {
            f"{name}.{part}"
            for name, module in self.named_modules()
            if isinstance(module, PooledHead) or module in of_timm
            for part in module.state_dict()
        }

    def macs(self) -> int:
        with evaluating(self):
            return count_macs(self, self.blank_images(1))

    def feature_count(self) -> int:
        with torch.no_grad(), evaluating(self):
            return self.outputs(self.blank_images()).features.shape[1]


def count_macs(function: Callable[[Tensor], Tensor], x: Tensor) -> int:
    """The multiply-accumulates of convolutions and matrix products."""
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        function(x)
    return counter.get_total_flops() // 2


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Each layer gets its own mode back: a user's module may train with some of them frozen."""
    training = [module for module in model.modules() if module.training]
    if training:
        model.eval()
    try:
        yield
    finally:
        if training:
            model.train()
            for module in set(model.modules()).difference(training):
                module.training = False
