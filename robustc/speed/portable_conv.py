"""Convolutions for a PyTorch that has no oneDNN, as on Apple silicon.

There conv2d runs a depthwise layer one channel at a time, and hands a 1 x 1 layer to NNPACK. Here the first is a sum
of shifted images and the second a matrix product. Both want channels_last.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, linear

from robustc.speed.strided_depthwise import is_ordinary

_Index = tuple[Any, ...]


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, padding: int, depthwise: bool) -> Tensor:
    if depthwise:
        y = _Depthwise.apply(x.contiguous(memory_format=torch.channels_last), weight, stride, padding)
        return y if bias is None else y + bias.view(-1, 1, 1)
    if weight.shape[2] == 1 and not padding:
        return linear(x[..., ::stride, ::stride].permute(0, 2, 3, 1), weight.flatten(1), bias).permute(0, 3, 1, 2)
    return conv2d(x, weight, bias, stride, padding)


class PortableConv2d(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        return convolve(x, self.weight, self.bias, self.stride[0], int(self.padding[0]), self.groups > 1)


def use_portable_convolutions(model: nn.Module) -> None:
    """In place, so that every parameter keeps its name."""
    for conv in model.modules():
        if type(conv) is nn.Conv2d and is_ordinary(conv):
            conv.__class__ = PortableConv2d


class _Depthwise(torch.autograd.Function):
    """Autograd would make a whole gradient for each shifted image."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, stride: int, padding: int) -> Tensor:
        context.save_for_backward(x, weight)
        context.geometry = stride, padding
        size = [(extent + 2 * padding - weight.shape[2]) // stride + 1 for extent in x.shape[2:]]
        y = torch.empty(*x.shape[:2], *size, dtype=x.dtype, device=x.device, memory_format=torch.channels_last).zero_()
        for tap, inputs, outputs in _taps(x, weight, y, stride, padding):
            y[outputs].addcmul_(x[inputs], _by_channel(weight[tap]))
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None, None]:
        (x, weight), gradient = context.saved_tensors, gradient.contiguous(memory_format=torch.channels_last)
        at_x, at_weight = torch.zeros_like(x), torch.zeros_like(weight) if context.needs_input_grad[1] else None
        for tap, inputs, outputs in _taps(x, weight, gradient, *context.geometry):
            at_x[inputs].addcmul_(gradient[outputs], _by_channel(weight[tap]))
            if at_weight is not None:
                at_weight[tap] = (gradient[outputs] * x[inputs]).sum((0, 2, 3))
        return at_x, at_weight, None, None


def _by_channel(weights: Tensor) -> Tensor:
    return weights.contiguous().view(-1, 1, 1)  # strided, they would not be vectorised


def _taps(x: Tensor, weight: Tensor, y: Tensor, stride: int, padding: int) -> Iterator[tuple[_Index, _Index, _Index]]:
    """Each place in the kernel, with the inputs that it reads and the outputs that it adds to. Padding is left out."""

    def along(axis: int) -> Iterator[tuple[int, slice, slice]]:
        for tap in range(weight.shape[axis]):
            shift = tap - padding
            first, last = max(-(shift // stride), 0), min((x.shape[axis] - 1 - shift) // stride, y.shape[axis] - 1)
            if first <= last:
                yield tap, slice(first * stride + shift, last * stride + shift + 1, stride), slice(first, last + 1)

    for rows, columns in itertools.product(along(2), along(3)):
        taps, inputs, outputs = zip(rows, columns, strict=True)
        yield (slice(None), 0, *taps), (..., *inputs), (..., *outputs)
