"""Input gradients through an fp16 network.

An image that is classified with confidence has a gradient far below fp16's range, and an attack on it would stand
still. One scale for the batch cannot help, since the images' gradients differ by more than that whole range.
"""

from typing import Any

import torch
from torch import Tensor

from robustc.networks.classifier import Net, Output

_PEAK = 256.0  # of each image's gradient as it enters the network; it may then grow 256 times, or shrink a billion
_SMALLEST_PEAK = 1e-30  # keeps the scale finite in fp32


def with_scaled_gradients(net: Net, x: Tensor) -> Output:
    """Run `net`, which must treat each image alone. Only the gradient at `x` is right: its weights' are left scaled."""
    if not (x.requires_grad and torch.is_grad_enabled()):
        return net(x)
    scales = x.new_ones(len(x))
    return Output(*_Scale.apply(scales, *net(_Unscale.apply(scales, x))))


class _Scale(torch.autograd.Function):
    """Backward, it chooses each image's scale, and leaves it in `scales` for `_Unscale`."""

    @staticmethod
    def forward(context: Any, scales: Tensor, features: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
        context.scales = scales
        return features.clone(), logits.clone()

    @staticmethod
    def backward(context: Any, features: Tensor, logits: Tensor) -> tuple[None, Tensor, Tensor]:
        peaks = torch.cat([features, logits], 1).abs().amax(1)
        scales = context.scales.copy_(_PEAK / peaks.clamp_min(_SMALLEST_PEAK))[:, None]
        return None, features * scales, logits * scales


class _Unscale(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, scales: Tensor, x: Tensor) -> Tensor:
        context.scales = scales
        return x.view_as(x)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor]:
        # A pixel whose gradient overflowed sits this step out. As NaN it would reach the image, and then the weights.
        return None, (gradient / context.scales.view(-1, 1, 1, 1)).nan_to_num_(0, 0, 0)
