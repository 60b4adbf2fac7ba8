"""3 x 3 convolutions with a quarter of the multiplications, by Winograd's F(4 x 4, 3 x 3) (Lavin and Gray, 2016).

Each 6 x 6 tile of the image is transformed, multiplied by the transformed kernel, and turned into 4 x 4 outputs.
Cutting tiles and transforming them is one sparse matrix, which `embedding_bag` applies to all channels at once.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks
from torch.nn.functional import embedding_bag, pad

from robustc.speed.strided_depthwise import is_ordinary

# For the points 0, 1, -1, 2, -2 and infinity.
_INTO = (
    (4, 0, -5, 0, 1, 0),
    (0, -4, -4, 1, 1, 0),
    (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0),
    (0, 2, -1, -2, 1, 0),
    (0, 4, 0, -5, 0, 1),
)
_KERNEL_TIMES_24 = ((6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 24))
_OUT_OF = ((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1))

_FEWEST_CHANNELS = 64  # with fewer, the transforms cost more than they save
_FEWEST_TILES = 32  # with fewer, reading the fourfold kernel does
_LEAST_FILL, _TILES_IN_CACHE, _MOST_TILES_AN_IMAGE = 0.6, 256, 1024


def suits(weight: Tensor, stride: int, padding: int) -> bool:
    """The gain is measured on AVX2. Wider vectors speed up the usual convolution, and not the transforms."""
    shaped = weight.shape[2:] == (3, 3) and stride == padding == 1 and min(weight.shape[:2]) >= _FEWEST_CHANNELS
    return shaped and weight.dtype.itemsize >= 4 and torch.backends.cpu.get_cpu_capability() == "AVX2"


def pays_on(x: Tensor) -> bool:
    tiles, pixels = _tiles_in(x), x.shape[2] * x.shape[3]
    return pixels >= _LEAST_FILL * 16 * tiles and tiles <= _MOST_TILES_AN_IMAGE and len(x) * tiles >= _FEWEST_TILES


def transformed(weight: Tensor) -> Tensor:
    """A matrix from input to output channels for each of a tile's 36 points."""
    kernel = weight.new_tensor(_KERNEL_TIMES_24) / 24
    outputs, inputs = weight.shape[:2]
    taps = weight.permute(2, 3, 0, 1).reshape(9, -1)
    return (torch.kron(kernel, kernel) @ taps).view(36, outputs, inputs).transpose(1, 2)


def convolve(x: Tensor, kernel: Tensor, bias: Tensor | None, transposed: bool = False) -> Tensor:
    """`kernel` is from `transformed`. `transposed` takes an output's gradient to the input's."""
    kernel = kernel.transpose(1, 2) if transposed else kernel
    (inputs, height, width), outputs, results = x.shape[1:], kernel.shape[2], []
    for part in x.permute(0, 2, 3, 1).split(max(_TILES_IN_CACHE // _tiles_in(x), 1)):
        into, out_of = _transforms(len(part), height, width, x.dtype)
        if transposed:
            into, out_of = out_of[::-1], into[::-1]
        products = _multiplied(part.reshape(-1, inputs), into, kernel)
        results.append(_Product.apply(products.view(-1, outputs), *out_of))
    y = torch.cat(results) if len(results) > 1 else results[0]
    if bias is not None:
        y += bias
    return y.view(-1, height, width, outputs).permute(0, 3, 1, 2)


class WinogradConv2d(nn.Conv2d):
    """A layer that is learning."""

    def forward(self, x: Tensor) -> Tensor:
        if torch.compiler.is_compiling() or not pays_on(x):
            return super().forward(x)
        return convolve(x, transformed(self.weight), self.bias)


def use_winograd(model: nn.Module) -> None:
    for conv in model.modules():
        if type(conv) is nn.Conv2d and is_ordinary(conv) and suits(conv.weight, conv.stride[0], int(conv.padding[0])):
            conv.__class__ = WinogradConv2d


class _Sparse(NamedTuple):
    """A matrix in compressed rows."""

    columns: Tensor
    starts: Tensor
    values: Tensor


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, matrix: _Sparse, transpose: _Sparse) -> Tensor:
        context.backwards = transpose, matrix
        rows = x.detach().contiguous()
        return embedding_bag(matrix.columns, rows, matrix.starts, mode="sum", per_sample_weights=matrix.values)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _Product.apply(gradient, *context.backwards), None, None


def _multiplied(pixels: Tensor, into: tuple[_Sparse, _Sparse], kernel: Tensor) -> Tensor:
    """The tiles are over twice the size of the image, so the backward pass cuts them again and none are kept."""

    def cut() -> Tensor:
        return _Product.apply(pixels, *into).view(36, -1, pixels.shape[1])

    address = (tiles := cut()).data_ptr()
    with saved_tensors_hooks(
        lambda saved: None if saved.data_ptr() == address else saved, lambda kept: cut() if kept is None else kept
    ):
        return torch.bmm(tiles, kernel)


def _tiles_in(x: Tensor) -> int:
    return -(-x.shape[2] // 4) * -(-x.shape[3] // 4)


@lru_cache(maxsize=32)
@torch.inference_mode(False)
def _transforms(count: int, height: int, width: int, dtype: torch.dtype) -> list[tuple[_Sparse, _Sparse]]:
    """From `count` images' pixels to their tiles' points, and back to pixels. Each comes with its transpose."""
    pixels = torch.arange(count * height * width).view(count, height, width)
    numbered = pad(pixels, (1, 1 + -width % 4, 1, 1 + -height % 4), value=-1)
    tiles = numbered.unfold(1, 6, 4).unfold(2, 6, 4).reshape(-1, 6, 6)
    points = torch.arange(tiles.numel()).view(36, -1).T

    def between(places: Tensor, factors: Tensor) -> tuple[_Sparse, _Sparse]:
        point, place = factors.nonzero().T
        point_numbers, pixel_numbers = points[:, point], places.flatten(1)[:, place]
        inside = pixel_numbers >= 0
        values = factors[point, place].expand_as(inside)[inside]
        ends = (point_numbers[inside], points.numel()), (pixel_numbers[inside], pixels.numel())
        return _compressed(*ends[0], ends[1][0], values), _compressed(*ends[1], ends[0][0], values)

    into, out_of = (torch.tensor(rows, dtype=dtype) for rows in (_INTO, _OUT_OF))
    return [between(tiles, torch.kron(into, into)), between(tiles[:, 1:5, 1:5], torch.kron(out_of, out_of).T)[::-1]]


def _compressed(rows: Tensor, row_count: int, columns: Tensor, values: Tensor) -> _Sparse:
    order, lengths = rows.argsort(stable=True), rows.bincount(minlength=row_count)
    return _Sparse(columns[order].int(), (lengths.cumsum(0) - lengths).int(), values[order])
