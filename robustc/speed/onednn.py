"""Convolutions whose weights are laid out for oneDNN once, where conv2d does so on every call.

It takes two private operators of torch.compile. They are tried once, and conv2d stands in if they fail.
"""

import platform
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import conv2d

from robustc.console import warn
from robustc.errors import first_line
from robustc.hardware import has_onednn, onednn_takes_bf16

Map = Callable[[Tensor], Tensor]

_MOST_LAYOUTS = 3


def packed(
    weight: Tensor,
    bias: Tensor | None,
    stride: tuple[int, int] = (1, 1),
    padding: int = 0,
    groups: int = 1,
    ceiling: float | None = None,
) -> Map:
    """The convolution and, given a `ceiling`, the clipping of its result to [0, ceiling]."""
    make = _private if has_onednn() and _can_pack(weight.dtype) else _public
    return make(weight, bias, stride, padding, groups, ceiling)


def _public(
    weight: Tensor, bias: Tensor | None, stride: tuple[int, int], padding: int, groups: int, ceiling: float | None
) -> Map:
    def convolve(x: Tensor) -> Tensor:
        y = conv2d(x, weight, bias, stride, padding, groups=groups)
        return y if ceiling is None else y.clamp_(0, ceiling)

    return convolve


def _private(
    weight: Tensor, bias: Tensor | None, stride: tuple[int, int], padding: int, groups: int, ceiling: float | None
) -> Map:
    geometry = (padding, padding), stride, (1, 1), groups
    activation = ("none", [], "") if ceiling is None else ("hardtanh", [0.0, ceiling], "")
    layouts: dict[torch.Size, Tensor] = {}  # each size of map has its own, and a wrong one is redone on every call

    def convolve(x: Tensor) -> Tensor:
        size = x.shape[2:]
        if size not in layouts:
            if len(layouts) == _MOST_LAYOUTS:
                del layouts[next(iter(layouts))]
            layouts[size] = torch.ops.mkldnn._reorder_convolution_weight(weight, *geometry, x.shape)
        return torch.ops.mkldnn._convolution_pointwise(x, layouts[size], bias, *geometry, *activation)

    return convolve


@cache
def _can_pack(dtype: torch.dtype) -> bool:
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return False
    return (dtype == torch.float32 or (dtype == torch.bfloat16 and onednn_takes_bf16())) and _private_operators_work()


@cache
def _private_operators_work() -> bool:
    random = torch.Generator().manual_seed(0)  # its own, so that a run's random numbers stay as they are
    x, weight, bias = (
        torch.randn(shape, generator=random, dtype=torch.float32) for shape in ((2, 4, 5, 7), (6, 2, 3, 3), (6,))
    )
    x, weight = (tensor.contiguous(memory_format=torch.channels_last) for tensor in (x, weight))
    try:
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            for ceiling in (None, 2.0):
                found, expected = (make(weight, bias, (1, 2), 1, 2, ceiling)(x) for make in (_private, _public))
                torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)
    except (AttributeError, AssertionError, RuntimeError, TypeError) as error:
        warn(f"This PyTorch's packed convolutions cannot be used ({first_line(error)}). The slower conv2d stands in.")
        return False
    return True
