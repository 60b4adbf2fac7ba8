"""ONNX operators in differentiable torch: those that exporters write for image classifiers.

Each takes the node's inputs in order (None for one left out) and its attributes by name.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from onnx import TensorProto, numpy_helper
from torch import Tensor
from torch.nn import functional

from robustc.networks.onnx_windows import average_pool, conv, max_pool, pad, resize

_CAST_TYPES = {TensorProto.INT64: torch.int64, TensorProto.INT32: torch.int64, TensorProto.BOOL: torch.bool}


def _gemm(x: Tensor, weight: Tensor, bias: Tensor | None = None, **a: Any) -> Tensor:
    product = a.get("alpha", 1.0) * ((x.mT if a.get("transA") else x) @ (weight.mT if a.get("transB") else weight))
    return product if bias is None else product + a.get("beta", 1.0) * bias


def _reduction(reduce: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def run(x: Tensor, axes: Tensor | None = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        named = [] if axes is None else axes.tolist()
        if noop_with_empty_axes and not named:
            return reduce(x[None], dim=0)
        return reduce(x, dim=named or list(range(x.dim())), keepdim=bool(keepdims))

    return run


def _scatter(x: Tensor, indices: Tensor, updates: Tensor, reduction: bytes = b"none") -> Tensor:
    if reduction not in (b"none", b"add"):
        raise NotImplementedError(f"ScatterND by {reduction.decode()}")
    return x.index_put(indices.unbind(-1), updates, accumulate=reduction == b"add")


def _dropout(x: Tensor, ratio: Tensor | None = None, training: Tensor | None = None, **_: Any) -> Tensor:
    return functional.dropout(x, 0.5 if ratio is None else float(ratio), bool(training))


def _running_sum(x: Tensor, axis: Tensor, exclusive: int = 0, reverse: int = 0) -> Tensor:
    sums = x.flip(int(axis)).cumsum(int(axis)).flip(int(axis)) if reverse else x.cumsum(int(axis))
    return sums - x if exclusive else sums


def _power(x: Tensor, exponent: Tensor) -> Tensor:
    return torch.pow(x, exponent).to(x.dtype)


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


def _clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    least, most = -math.inf if low is None else float(low), math.inf if high is None else float(high)
    return functional.hardtanh(x, min(least, most), most)


def _batch_norm(x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, **a: Any) -> Tensor:
    return functional.batch_norm(x, mean, variance, scale, bias, eps=a.get("epsilon", 1e-5))


def _layer_norm(x: Tensor, scale: Tensor, bias: Tensor | None = None, **a: Any) -> Tensor:
    return functional.layer_norm(x, x.shape[a.get("axis", -1) :], scale, bias, a.get("epsilon", 1e-5))


def _straight_through(rounding: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda x: x + (rounding(x) - x).detach()


def _quantised_on_the_fly(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low, high = x.detach().min().clamp(max=0), x.detach().max().clamp(min=0)
    scale = torch.where(high > low, (high - low) / 255, 1)
    zero = (-low / scale).round()
    return _straight_through(torch.round)(x / scale) + zero, scale, zero


def _on_integers(operator: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def run(x: Tensor, weight: Tensor, x_zero: Any = 0, weight_zero: Any = 0, **a: Any) -> Tensor:
        by_filter = weight_zero.view(-1, 1, 1, 1) if operator is conv and torch.is_tensor(weight_zero) else weight_zero
        x_zero = x_zero.to(x.device) if torch.is_tensor(x_zero) else x_zero
        return operator(x - x_zero, (weight.float() - by_filter).to(x.device), **a)

    return run


def _filled(shape: Tensor, value: TensorProto | None = None) -> Tensor:
    return torch.tensor(0.0 if value is None else numpy_helper.to_array(value).item()).expand(shape.tolist())


OPERATORS: dict[str, Callable[..., Any]] = {
    "Abs": torch.abs,
    "Add": torch.add,
    "And": torch.logical_and,
    "AveragePool": average_pool,
    "BatchNormalization": _batch_norm,
    # All is computed in fp32, so a cast between float types changes nothing.
    "Cast": lambda x, to, **_: x.to(_CAST_TYPES.get(to, torch.float32)),
    "CastLike": lambda x, other, **_: x.to(other.dtype),
    "Ceil": _straight_through(torch.ceil),
    "Clip": _clip,
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "ConstantOfShape": _filled,
    "Conv": conv,
    "ConvInteger": _on_integers(conv),
    "Cos": torch.cos,
    "CumSum": _running_sum,
    "Div": lambda a, b: torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc"),
    "Dropout": _dropout,
    "DynamicQuantizeLinear": _quantised_on_the_fly,
    "Elu": lambda x, alpha=1.0: functional.elu(x, alpha),
    "Einsum": lambda *parts, equation: torch.einsum(equation.decode(), *parts),
    "Equal": torch.eq,
    "Erf": torch.erf,
    "Exp": torch.exp,
    "Expand": lambda x, shape: x.expand(torch.broadcast_shapes(x.shape, shape.tolist())),
    "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), -1),
    "Floor": _straight_through(torch.floor),
    "Gather": lambda x, index, axis=0: x[(slice(None),) * (axis % x.dim()) + (index,)],
    "Gelu": lambda x, approximate=b"none": functional.gelu(x, approximate=approximate.decode()),
    "Gemm": _gemm,
    "GlobalAveragePool": lambda x: x.mean([*range(2, x.dim())], keepdim=True),
    "GlobalMaxPool": lambda x: x.amax([*range(2, x.dim())], keepdim=True),
    "Greater": torch.gt,
    "GreaterOrEqual": torch.ge,
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (alpha * x + beta).clamp(0, 1),
    "HardSwish": functional.hardswish,
    "Identity": lambda x: x,
    "InstanceNormalization": lambda x, scale, bias, epsilon=1e-5: functional.instance_norm(
        x, weight=scale, bias=bias, eps=epsilon
    ),
    "IsNaN": torch.isnan,
    "LRN": lambda x, size, alpha=1e-4, beta=0.75, bias=1.0: functional.local_response_norm(x, size, alpha, beta, bias),
    "LayerNormalization": _layer_norm,
    "LeakyRelu": lambda x, alpha=0.01: functional.leaky_relu(x, alpha),
    "Less": torch.lt,
    "LessOrEqual": torch.le,
    "Log": torch.log,
    "LogSoftmax": lambda x, axis=-1: x.log_softmax(axis),
    "MatMul": torch.matmul,
    "MatMulInteger": _on_integers(torch.matmul),
    "Max": lambda *parts: functools.reduce(torch.maximum, parts),
    "MaxPool": max_pool,
    "Mish": functional.mish,
    "Min": lambda *parts: functools.reduce(torch.minimum, parts),
    "Mod": lambda a, b, fmod=0: torch.fmod(a, b) if fmod else torch.remainder(a, b),
    "Mul": torch.mul,
    "Neg": torch.neg,
    "Not": torch.logical_not,
    "Or": torch.logical_or,
    "PRelu": lambda x, slope: torch.where(x < 0, slope * x, x),
    "Pad": pad,
    "Pow": _power,
    "Range": lambda start, end, step, **_: torch.arange(start.item(), end.item(), step.item(), dtype=start.dtype),
    "Reciprocal": torch.reciprocal,
    "ReduceL2": _reduction(torch.linalg.vector_norm),
    "ReduceMax": _reduction(torch.amax),
    "ReduceMean": _reduction(torch.mean),
    "ReduceMin": _reduction(torch.amin),
    "ReduceSum": _reduction(torch.sum),
    "Relu": torch.relu,
    "Reshape": _reshape,
    "Resize": resize,
    "Round": _straight_through(torch.round),
    "ScatterND": _scatter,
    "Shape": lambda x, start=0, end=None: torch.tensor(x.shape[start:end], dtype=torch.int64),
    "Sigmoid": torch.sigmoid,
    "Sin": torch.sin,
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
    "Transpose": lambda x, perm=None: x.permute(perm or [*reversed(range(x.dim()))]),
    "Unsqueeze": _unsqueeze,
    "Where": torch.where,
}
# Their inputs must be on one device. Other operators read any shapes and indices where they lie.
JOINING = {
    *("Add", "Sub", "Mul", "Div", "Pow", "Mod", "Min", "Max", "Sum", "Concat", "Where", "ScatterND"),
    *("And", "Or", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
}
