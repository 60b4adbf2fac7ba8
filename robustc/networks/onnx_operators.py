"""ONNX operators in differentiable torch: those that exporters write for image classifiers.

Each takes the node's inputs in order (None for one left out) and its attributes by name.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from onnx import TensorProto, numpy_helper
from torch import Tensor
from torch.nn import functional

_CAST_TYPES = {TensorProto.INT64: torch.int64, TensorProto.INT32: torch.int64, TensorProto.BOOL: torch.bool}


def _padded(x: Tensor, pads: list[int] | None, value: float = 0.0) -> tuple[Tensor, list[int]]:
    """torch pads both sides alike, so uneven padding is applied beforehand."""
    top, left, bottom, right = pads or (0, 0, 0, 0)
    if (top, left) == (bottom, right):
        return x, [top, left]
    return functional.pad(x, (left, right, top, bottom), value=value), [0, 0]


def _pads(x: Tensor, kernel: Sequence[int], a: dict[str, Any]) -> list[int] | None:
    """As given, or as TensorFlow's SAME works them out."""
    if not (mode := a.get("auto_pad", b"")).startswith(b"SAME"):
        return a.get("pads")
    sides = zip(x.shape[2:], kernel, a.get("strides", (1, 1)), a.get("dilations", (1, 1)), strict=True)
    totals = [max((size - 1) // step * step + (taps - 1) * gap + 1 - size, 0) for size, taps, step, gap in sides]
    before = [(total + (mode == b"SAME_LOWER")) // 2 for total in totals]
    return [*before, *(total - first for total, first in zip(totals, before, strict=True))]


def _conv(x: Tensor, weight: Tensor, bias: Tensor | None = None, **a: Any) -> Tensor:
    settings = a.get("strides", 1), a.get("dilations", 1), a.get("group", 1)
    if x.dim() == 3:
        return functional.conv1d(x, weight, bias, settings[0], a.get("pads", [0])[0], *settings[1:])
    x, padding = _padded(x.contiguous(memory_format=torch.channels_last), _pads(x, weight.shape[2:], a))
    return functional.conv2d(x, weight, bias, settings[0], padding, *settings[1:])


def _max_pool(x: Tensor, **a: Any) -> Tensor:
    x, padding = _padded(x, _pads(x, a["kernel_shape"], a), -math.inf)
    return functional.max_pool2d(x, a["kernel_shape"], a.get("strides", 1), padding, ceil_mode=bool(a.get("ceil_mode")))


def _average_pool(x: Tensor, **a: Any) -> Tensor:
    x, padding = _padded(x, _pads(x, a["kernel_shape"], a))
    flags = bool(a.get("ceil_mode")), bool(a.get("count_include_pad"))
    return functional.avg_pool2d(x, a["kernel_shape"], a.get("strides", 1), padding, *flags)


def _gemm(x: Tensor, weight: Tensor, bias: Tensor | None = None, **a: Any) -> Tensor:
    product = a.get("alpha", 1.0) * ((x.T if a.get("transA") else x) @ (weight.T if a.get("transB") else weight))
    return product if bias is None else product + a.get("beta", 1.0) * bias


def _reduction(reduce: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def run(x: Tensor, axes: Tensor | None = None, keepdims: int = 1, **_: Any) -> Tensor:
        return reduce(x, dim=list(range(x.dim())) if axes is None else axes.tolist(), keepdim=bool(keepdims))

    return run


def _reshape(x: Tensor, shape: Tensor, allowzero: int = 0) -> Tensor:
    return x.reshape([size if size or allowzero else x.shape[axis] for axis, size in enumerate(shape.tolist())])


def _slice(x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None) -> Tensor:
    index = [slice(None)] * x.dim()
    for number, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        axis = number if axes is None else int(axes[number])
        step = 1 if steps is None else int(steps[number])
        if step < 0:  # as from RGB to BGR. torch slices forwards only.
            x = x.index_select(axis, torch.tensor(range(x.shape[axis])[start:end:step], device=x.device))
        else:  # ONNX marks an open end with the largest integer, which torch warns of
            index[axis] = slice(*slice(start, end, step).indices(x.shape[axis]))
    return x[tuple(index)]


def _split(x: Tensor, sizes: Tensor | None = None, axis: int = 0, num_outputs: int = 1) -> tuple[Tensor, ...]:
    return x.chunk(num_outputs, axis) if sizes is None else x.split(sizes.tolist(), axis)


def _unsqueeze(x: Tensor, axes: Tensor) -> Tensor:
    rank = x.dim() + axes.numel()
    for axis in sorted(axis % rank for axis in axes.flatten().tolist()):
        x = x.unsqueeze(axis)
    return x


def _pad(x: Tensor, pads: Tensor, value: Tensor | None = None, mode: bytes = b"constant") -> Tensor:
    if mode != b"constant":
        raise NotImplementedError(f"Pad with mode {mode.decode()}")
    return functional.pad(x, pads.view(2, -1).T.flip(0).flatten().tolist(), value=0 if value is None else float(value))


def _resize(x: Tensor, _: Tensor | None, scales: Tensor | None, sizes: Tensor | None = None, **a: Any) -> Tensor:
    factors = scales.tolist()[-2:] if sizes is None and scales is not None else None
    mode = {b"linear": "bilinear", b"cubic": "bicubic"}.get(a.get("mode", b""), "nearest")
    size = None if sizes is None else sizes.tolist()[-2:]
    return functional.interpolate(x, size, factors, mode, antialias=bool(a.get("antialias")))


def _clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    return functional.hardtanh(x, -math.inf if low is None else float(low), math.inf if high is None else float(high))


def _batch_norm(x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, **a: Any) -> Tensor:
    return functional.batch_norm(x, mean, variance, scale, bias, eps=a.get("epsilon", 1e-5))


def _layer_norm(x: Tensor, scale: Tensor, bias: Tensor | None = None, **a: Any) -> Tensor:
    return functional.layer_norm(x, x.shape[a.get("axis", -1) :], scale, bias, a.get("epsilon", 1e-5))


def _straight_through(rounding: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda x: x + (rounding(x) - x).detach()


def _quantised_on_the_fly(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low, high = x.detach().min().clamp(max=0), x.detach().max().clamp(min=0)
    scale = ((high - low) / 255).clamp(min=1e-20)
    zero = (-low / scale).round()
    return _straight_through(torch.round)(x / scale) + zero, scale, zero


def _on_integers(operator: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def run(x: Tensor, weight: Tensor, x_zero: Any = 0, weight_zero: Any = 0, **a: Any) -> Tensor:
        return operator(x - x_zero, (weight.float() - weight_zero).to(x.device), **a)

    return run


def _filled(shape: Tensor, value: TensorProto | None = None) -> Tensor:
    return torch.tensor(0.0 if value is None else numpy_helper.to_array(value).item()).expand(shape.tolist())


OPERATORS: dict[str, Callable[..., Any]] = {
    "Abs": torch.abs,
    "Add": torch.add,
    "AveragePool": _average_pool,
    "BatchNormalization": _batch_norm,
    # All is computed in fp32, so a cast between float types changes nothing.
    "Cast": lambda x, to, **_: x.to(_CAST_TYPES.get(to, torch.float32)),
    "CastLike": lambda x, other, **_: x.to(other.dtype),
    "Clip": _clip,
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "ConstantOfShape": _filled,
    "Conv": _conv,
    "ConvInteger": _on_integers(_conv),
    "Div": lambda a, b: torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc"),
    "Dropout": lambda x, *_, **__: x,
    "DynamicQuantizeLinear": _quantised_on_the_fly,
    "Elu": lambda x, alpha=1.0: functional.elu(x, alpha),
    "Equal": torch.eq,
    "Erf": torch.erf,
    "Exp": torch.exp,
    "Expand": lambda x, shape: x.expand(torch.broadcast_shapes(x.shape, shape.tolist())),
    "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), -1),
    "Floor": _straight_through(torch.floor),
    "Gather": lambda x, index, axis=0: x[(slice(None),) * (axis % x.dim()) + (index,)],
    "Gelu": lambda x, approximate=b"none": functional.gelu(x, approximate=approximate.decode()),
    "Gemm": _gemm,
    "GlobalAveragePool": lambda x: x.mean((2, 3), keepdim=True),
    "GlobalMaxPool": lambda x: x.amax((2, 3), keepdim=True),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (alpha * x + beta).clamp(0, 1),
    "HardSwish": functional.hardswish,
    "Identity": lambda x: x,
    "InstanceNormalization": lambda x, scale, bias, epsilon=1e-5: functional.instance_norm(
        x, weight=scale, bias=bias, eps=epsilon
    ),
    "LRN": lambda x, size, alpha=1e-4, beta=0.75, bias=1.0: functional.local_response_norm(x, size, alpha, beta, bias),
    "LayerNormalization": _layer_norm,
    "LeakyRelu": lambda x, alpha=0.01: functional.leaky_relu(x, alpha),
    "Log": torch.log,
    "LogSoftmax": lambda x, axis=-1: x.log_softmax(axis),
    "MatMul": torch.matmul,
    "MatMulInteger": _on_integers(torch.matmul),
    "Max": lambda *parts: functools.reduce(torch.maximum, parts),
    "MaxPool": _max_pool,
    "Min": lambda *parts: functools.reduce(torch.minimum, parts),
    "Mod": lambda a, b, fmod=0: torch.fmod(a, b) if fmod else torch.remainder(a, b),
    "Mul": torch.mul,
    "Neg": torch.neg,
    "PRelu": lambda x, slope: torch.where(x < 0, slope * x, x),
    "Pad": _pad,
    "Pow": torch.pow,
    "Reciprocal": torch.reciprocal,
    "ReduceL2": _reduction(torch.linalg.vector_norm),
    "ReduceMax": _reduction(torch.amax),
    "ReduceMean": _reduction(torch.mean),
    "ReduceMin": _reduction(torch.amin),
    "ReduceSum": _reduction(torch.sum),
    "Relu": torch.relu,
    "Reshape": _reshape,
    "Resize": _resize,
    "Round": _straight_through(torch.round),
    "Shape": lambda x, start=0, end=None: torch.tensor(x.shape[start:end], dtype=torch.int64),
    "Sigmoid": torch.sigmoid,
    "Slice": _slice,
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "Softplus": functional.softplus,
    "Split": _split,
    "Sqrt": torch.sqrt,
    "Squeeze": lambda x, axes=None: x.squeeze() if axes is None else x.squeeze(axes.flatten().tolist()),
    "Sub": torch.sub,
    "Sum": lambda *parts: functools.reduce(torch.add, parts),
    "Tanh": torch.tanh,
    "Tile": lambda x, repeats: x.repeat(repeats.tolist()),
    "Transpose": lambda x, perm: x.permute(perm),
    "Unsqueeze": _unsqueeze,
    "Where": torch.where,
}
