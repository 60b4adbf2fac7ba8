"""The ONNX operators that read a window of neighbours: convolution, pooling, padding and resizing."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional


def conv(x: Tensor, weight: Tensor, bias: Tensor | None = None, **a: Any) -> Tensor:
    before, after, _ = _pads(x, weight.shape[2:], a)
    if before != after:  # torch pads both sides alike
        x, before = _padded(x, before, after), [0] * len(before)
    x = x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x
    return _nd("conv", x)(x, weight, bias, a.get("strides", 1), before, a.get("dilations", 1), a.get("group", 1))


def max_pool(x: Tensor, kernel_shape: list[int], **a: Any) -> Tensor:
    before, after, overhang = _pads(x, kernel_shape, a)
    x = _padded(x, before, np.add(after, overhang).tolist(), -math.inf)
    return _nd("max_pool", x)(x, kernel_shape, a.get("strides", 1), 0, a.get("dilations", 1))


def average_pool(x: Tensor, kernel_shape: list[int], count_include_pad: int = 0, **a: Any) -> Tensor:
    before, after, overhang = _pads(x, kernel_shape, a)
    if not any([*before, *after, *overhang]) and set(a.get("dilations", [1])) == {1}:
        return _nd("avg_pool", x)(x, kernel_shape, a.get("strides", 1))

    def sums(values: Tensor, padding: float) -> Tensor:
        values = _padded(_padded(values, before, after, padding), [0] * len(before), overhang)
        ones = values.new_ones(values.shape[1], 1, *kernel_shape)
        return _nd("conv", x)(values, ones, None, a.get("strides", 1), 0, a.get("dilations", 1), len(ones))

    return sums(x, 0) / sums(torch.ones_like(x[:1, :1]), count_include_pad)


def pad(
    x: Tensor, pads: Tensor, value: Tensor | None = None, axes: Tensor | None = None, mode: Any = b"constant"
) -> Tensor:
    ends = dict(zip(_axes(x, None if axes is None else axes.tolist()), pads.view(2, -1).T.tolist(), strict=True))
    if mode == b"constant":
        before, after = zip(*(ends.get(axis, (0, 0)) for axis in range(x.dim())), strict=True)
        return _padded(x, before, after, 0 if value is None else value.item())
    for axis in (axis for axis in ends if any(ends[axis])):
        rows = np.pad(np.arange(x.shape[axis]), ends[axis], mode.decode())
        x = x.index_select(axis, torch.from_numpy(rows).to(x.device))
    return x


def resize(x: Tensor, _: Any = None, scales: Tensor | None = None, sizes: Tensor | None = None, **a: Any) -> Tensor:
    """It is linear along each axis, so each gets a matrix. torch's own has too few of ONNX's conventions."""
    axes, policy = _axes(x, a.pop("axes", None)), a.pop("keep_aspect_ratio_policy", b"stretch")
    if sizes is None:
        assert scales is not None
        factors = scales.tolist()
        lengths = [int(np.float32(factor) * x.shape[axis]) for axis, factor in zip(axes, factors, strict=True)]
    else:
        lengths, axes = sizes.tolist(), axes[-len(sizes) :]  # other formats may give only the height and width
        factors = [length / x.shape[axis] for axis, length in zip(axes, lengths, strict=True)]
        if policy != b"stretch":
            factors = [(min if policy == b"not_larger" else max)(factors)] * len(axes)
            lengths = [int(factors[0] * x.shape[axis] + 0.5) for axis in axes]
    bilinear = a.get("mode") == b"linear" and not a.get("antialias") and policy == b"stretch" and sizes is not None
    centred = a.get("coordinate_transformation_mode", b"half_pixel") == b"half_pixel"
    changed = [axis for axis, factor in zip(axes, factors, strict=True) if factor != 1]
    if bilinear and centred and x.dim() == 4 and changed == axes[-2:] == [2, 3]:
        return functional.interpolate(x, lengths[-2:], mode="bilinear")  # as in our own files, and to the last bit
    for axis, length, factor in zip(axes, lengths, factors, strict=True):
        if factor != 1:
            weights = _resizing(x.shape[axis], length, factor, x.device, **a)
            x = (x.movedim(axis, -1) @ weights.to(x.dtype)).movedim(-1, axis)
    return x


@functools.lru_cache(64)
@torch.inference_mode(False)
def _resizing(length: int, resized: int, scale: float, device: torch.device, **a: Any) -> Tensor:
    """What each line adds to each resized one."""
    at, mode = _sampled(length, resized, scale, a.get("coordinate_transformation_mode")), a.get("mode", b"nearest")
    reach = 1 / min(scale, 1) if a.get("antialias") else 1
    taps = np.arange(-math.ceil(2 * reach) - 1, length + math.ceil(2 * reach) + 1)
    away, c = np.abs(taps[:, None] - at) / reach, a.get("cubic_coeff_a", -0.75)
    if mode == b"nearest":
        roundings = {b"floor": np.floor(at), b"ceil": np.ceil(at), b"round_prefer_ceil": np.floor(at + 0.5)}
        weights = 1.0 * (taps[:, None] == roundings.get(a.get("nearest_mode", b""), np.ceil(at - 0.5)))
    elif mode == b"linear":
        weights = np.maximum(1 - away, 0)
    else:
        near, far = ((c + 2) * away - c - 3) * away**2 + 1, c * (((away - 5) * away + 8) * away - 4)
        weights = np.where(away <= 1, near, far * (away < 2))
    if a.get("exclude_outside") and mode != b"nearest":
        weights[(taps < 0) | (taps >= length)] = 0
    matrix = np.zeros((length, resized))
    np.add.at(matrix, taps.clip(0, length - 1), weights / weights.sum(0))
    return torch.tensor(matrix, dtype=torch.float32, device=device)


def _sampled(length: int, resized: int, scale: float, convention: bytes | None) -> np.ndarray:
    """Where each resized line lies among the original ones."""
    lines = np.arange(resized)
    centres = (lines + 0.5) / scale - 0.5
    match convention:
        case None | b"half_pixel":
            return centres
        case b"half_pixel_symmetric":
            return centres + (length - resized / scale) / 2
        case b"pytorch_half_pixel":
            return centres * (resized > 1)
        case b"align_corners":
            return lines * (length - 1) / max(resized - 1, 1)
        case b"asymmetric":
            return lines / scale
    raise NotImplementedError(f"Resize by {convention!r}")


def _pads(x: Tensor, kernel: Sequence[int], a: dict[str, Any]) -> tuple[list[int], list[int], list[int]]:
    """Before and after each axis, and how far beyond that `ceil_mode` lets a last window hang."""
    rank, mode = len(kernel), a.get("auto_pad", b"")
    sizes, steps = np.array(x.shape[2:]), np.array(a.get("strides", [1] * rank))
    spans = (np.array(kernel) - 1) * a.get("dilations", 1) + 1
    before, after = np.reshape(a.get("pads", [0] * 2 * rank), (2, rank))
    if mode.startswith(b"SAME"):
        totals = np.maximum((sizes - 1) // steps * steps + spans - sizes, 0)
        before = (totals + (mode == b"SAME_LOWER")) // 2
        after = totals - before
    room = sizes + before + after - spans
    starts_inside = room + -room % steps < sizes + before
    return before.tolist(), after.tolist(), (-room % steps * starts_inside * a.get("ceil_mode", 0)).tolist()


def _padded(x: Tensor, before: Sequence[int], after: Sequence[int], value: float = 0) -> Tensor:
    ends = [end for pair in reversed([*zip(before, after, strict=True)]) for end in pair]
    return functional.pad(x, ends, value=value) if any(ends) else x


def _axes(x: Tensor, axes: list[int] | None) -> list[int]:
    return [axis % x.dim() for axis in axes or range(x.dim())]


def _nd(name: str, x: Tensor) -> Any:
    return getattr(functional, f"{name}{x.dim() - 2}d")
