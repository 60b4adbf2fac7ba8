"""A convolution whose weights are not trained, rearranged for a CPU. Only its rounding differs.

oneDNN's input-gradient kernels are far slower than its forward ones on narrow, strided or depthwise layers, so
the gradient is computed as a forward convolution. On maps of a few pixels most of a kernel falls on padding, so
there the layer becomes one matrix product.
"""

import itertools
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, hardtanh, pad

from robustc.hardware import has_onednn
from robustc.speed import portable_conv, winograd
from robustc.speed.onednn import Map, packed
from robustc.speed.strided_depthwise import StridedDepthwise, is_ordinary, spread

_VECTOR_LANES = 16
_MOST_DENSE_PIXELS, _MOST_DENSE_INPUTS = 4, 4096
_MOST_STRIDED_CHANNELS = 32  # with more, the zeros in the rearranged kernel cost more than it saves
_SWAPPED = (nn.Conv2d, StridedDepthwise, winograd.WinogradConv2d, portable_conv.PortableConv2d)


class _Linear(torch.autograd.Function):
    """A linear map and, given a `ceiling`, the clipping to [0, ceiling] that `forward` has fused into it."""

    @staticmethod
    def forward(context: Any, x: Tensor, forward: Map, transpose: Map, ceiling: float | None) -> Tensor:
        context.transpose, context.ceiling = transpose, ceiling
        # Autograd forbids changing a Function's output in place if it is a view, as a ReLU would.
        y = forward(x).detach()
        if ceiling is not None:
            context.save_for_backward(y)
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        gradient = _channels_last(gradient)
        if context.ceiling is not None:
            gradient = torch.ops.aten.hardtanh_backward(gradient, context.saved_tensors[0], 0, context.ceiling)
        return context.transpose(gradient), None, None, None


class FixedConv2d(nn.Module):
    """For square kernels, strides and padding, with no dilation. After its weights are changed, call `forget`."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        stride: int,
        padding: int,
        depthwise: bool = False,
        lasting: bool = True,
    ) -> None:
        """Weights that are not `lasting` change too often for a dense matrix to repay its making."""
        super().__init__()
        self._weight, self._bias = weight.detach(), None if bias is None else bias.detach()
        self._stride, self._padding, self._depthwise, self._lasting = stride, padding, depthwise, lasting
        self._plans: dict[torch.Size, tuple[Map, Map]] = {}
        self.ceiling: float | None = None

    def forget(self) -> None:
        self._plans.clear()

    def forward(self, x: Tensor) -> Tensor:
        x = _channels_last(x.to(self._weight.dtype))
        with torch.autocast("cpu", enabled=False):
            if not has_onednn() and (self._depthwise or self._weight.shape[2] == 1):
                y = portable_conv.convolve(x, self._weight, self._bias, self._stride, self._padding, self._depthwise)
                return y if self.ceiling is None else hardtanh(y, 0, self.ceiling)
            if x.shape[2:] not in self._plans:
                with torch.no_grad():
                    self._plans[x.shape[2:]] = self._plan(*x.shape[1:])
            forward, transpose = self._plans[x.shape[2:]]
            return _Linear.apply(x, forward, transpose, self.ceiling) if x.requires_grad else forward(x)

    def _plan(self, channels: int, height: int, width: int) -> tuple[Map, Map]:
        weight, stride, padding, ceiling = _channels_last(self._weight), self._stride, self._padding, self.ceiling
        rows, columns = ((extent + 2 * padding - weight.shape[2]) // stride + 1 for extent in (height, width))
        inputs, size = channels * height * width, (height, width)
        if self._depthwise:
            forward = packed(weight, self._bias, (stride, stride), padding, channels, ceiling)
            return forward, _depthwise_transposed(weight, stride, padding, size)
        small = rows * columns <= _MOST_DENSE_PIXELS and inputs <= _MOST_DENSE_INPUTS
        if small and self._lasting and weight.shape[2] > 1 and ceiling is None:
            basis = torch.eye(inputs, dtype=weight.dtype).view(inputs, height, width, channels).permute(0, 3, 1, 2)
            matrix = conv2d(basis, weight, None, stride, padding).permute(0, 2, 3, 1).flatten(1)
            bias = None if self._bias is None else self._bias.repeat(rows * columns)
            return _dense(matrix.T.contiguous(), bias, rows, columns), _dense(matrix, None, height, width)
        if winograd.suits(weight, stride, padding) and ceiling is None:
            return _by_winograd(weight, self._bias)
        forward = _convolution(weight, self._bias, stride, padding, columns, ceiling)
        if stride > 1 and channels > _MOST_STRIDED_CHANNELS:
            return forward, partial(_library_transposed, weight, stride, padding, size)
        return forward, _transposed(weight, stride, padding, size, (rows, columns))


def fix_convolutions(model: nn.Module, lasting: bool = True) -> list[FixedConv2d]:
    """Swap in FixedConv2d wherever it applies, and fuse into it a ReLU6 that follows."""
    swapped = []
    for name, conv in list(model.named_modules()):
        if isinstance(conv, nn.Conv2d) and type(conv) in _SWAPPED and is_ordinary(conv):
            geometry = conv.stride[0], int(conv.padding[0]), conv.groups > 1
            swapped.append(FixedConv2d(conv.weight, conv.bias, *geometry, lasting))
            # Its owner may read these, as XCiT reads the weight's type.
            vars(swapped[-1]).update({key: getattr(conv, key) for key in ("weight", "bias", *conv.__constants__)})
            model.set_submodule(name, swapped[-1])
    for chain in model.modules():
        if type(chain) is nn.Sequential:
            working = [(name, layer) for name, layer in chain.named_children() if type(layer) is not nn.Identity]
            for (_, first), (name, second) in itertools.pairwise(working):
                if isinstance(first, FixedConv2d) and type(second) is nn.ReLU6:
                    first.ceiling = 6.0
                    setattr(chain, name, nn.Identity())
    return swapped


def _channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


def _convolution(
    weight: Tensor, bias: Tensor | None, stride: int, padding: int, columns: int, ceiling: float | None = None
) -> Map:
    """A layer with too few channels to fill a vector register computes two neighbouring pixels at once."""
    if len(weight) > _VECTOR_LANES // 2 or columns % 2:
        return packed(weight, bias, (stride, stride), padding, ceiling=ceiling)
    paired = _channels_last(torch.cat([pad(weight, (0, stride)), pad(weight, (stride, 0))]))
    convolve = packed(paired, None if bias is None else bias.repeat(2), (stride, 2 * stride), padding, ceiling=ceiling)
    return lambda x: convolve(x).permute(0, 2, 3, 1).reshape(len(x), -1, columns, len(weight)).permute(0, 3, 1, 2)


def _by_winograd(weight: Tensor, bias: Tensor | None) -> tuple[Map, Map]:
    """A batch that is too small for it goes the usual way. Each way is prepared when it is first needed."""
    kernel = cache(partial(winograd.transformed, weight))
    usual = cache(lambda: packed(weight, bias, padding=1))
    flipped = cache(lambda: packed(_channels_last(weight.flip(2, 3).transpose(0, 1)), None, padding=1))
    return (
        lambda x: winograd.convolve(x, kernel(), bias) if winograd.pays_on(x) else usual()(x),
        lambda x: winograd.convolve(x, kernel(), None, transposed=True) if winograd.pays_on(x) else flipped()(x),
    )


def _depthwise_transposed(weight: Tensor, stride: int, padding: int, size: tuple[int, int]) -> Map:
    """The flipped kernel, run over the gradient with zeros between its pixels."""
    kernel = weight.shape[2]
    convolve = packed(_channels_last(weight.flip(2, 3)), None, padding=kernel - 1 - padding, groups=len(weight))
    if stride == 1:
        return convolve
    wide = [extent + 2 * padding - kernel + 1 for extent in size]
    return lambda gradient: convolve(spread(gradient, stride, wide))


def _library_transposed(weight: Tensor, stride: int, padding: int, size: tuple[int, int], gradient: Tensor) -> Tensor:
    like = gradient.new_empty(len(gradient), *size, weight.shape[1]).permute(0, 3, 1, 2)
    geometry = [stride] * 2, [padding] * 2, [1, 1], False, [0, 0], 1
    return torch.ops.aten.convolution_backward(gradient, like, weight, None, *geometry, [True, False, False])[0]


def _dense(matrix: Tensor, bias: Tensor | None, rows: int, columns: int) -> Map:
    # As a 1x1 convolution along the batch it runs in oneDNN, twice as fast on AMD's CPUs as torch's matrix product.
    convolve = packed(matrix.view(len(matrix), 1, 1, -1).permute(0, 3, 1, 2), bias)

    def multiply(x: Tensor) -> Tensor:
        line = x.permute(0, 2, 3, 1).reshape(1, 1, len(x), -1)
        if spare := -len(x) % 8:  # an attack's batch keeps shrinking, and each new length costs a layout
            line = pad(line, (0, 0, 0, spare))
        product = convolve(line.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)[:, :, : len(x)]
        return product.reshape(len(x), rows, columns, -1).permute(0, 3, 1, 2)

    return multiply


def _transposed(weight: Tensor, stride: int, padding: int, size: tuple[int, int], out_size: tuple[int, int]) -> Map:
    """Input pixel `stride * m + r` hears from output `m + j` through tap `r + padding - stride * j`.

    So each offset `r` within a stride is an ordinary convolution over `j`, and their results interleave.
    """
    channels, kernel = weight.shape[1:3]
    if stride == 1 and padding < kernel:
        return _convolution(_channels_last(weight.flip(2, 3).transpose(0, 1)), None, 1, kernel - 1 - padding, size[1])
    first, last = -((kernel - 1 - padding) // stride), (stride - 1 + padding) // stride
    taps = torch.arange(stride)[:, None] + padding - stride * torch.arange(first, last + 1)
    taps = torch.where((taps >= 0) & (taps < kernel), taps, kernel)  # `kernel` indexes the zeros added below
    by_offset = pad(weight, (0, 1, 0, 1))[:, :, taps][..., taps]  # out, in, r, j, r, j
    rearranged = _channels_last(by_offset.permute(2, 4, 1, 0, 3, 5).flatten(0, 2))
    blocks = [-(-extent // stride) for extent in size]
    margin = max(0, -first, *(count + last - extent for count, extent in zip(blocks, out_size, strict=True)))
    start = margin + first
    convolve = _convolution(rearranged, None, 1, margin, out_size[1] + 2 * margin - (last - first))

    def transpose(gradient: Tensor) -> Tensor:
        parts = convolve(gradient)[:, :, start : start + blocks[0], start : start + blocks[1]]
        parts = parts.permute(0, 2, 3, 1).unflatten(3, (stride, stride * channels)).transpose(2, 3)
        whole = parts.reshape(len(gradient), blocks[0] * stride, blocks[1] * stride, channels)
        return whole[:, : size[0], : size[1]].permute(0, 3, 1, 2)

    return transpose
