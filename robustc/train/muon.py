"""Muon (Jordan et al., 2024): a layer steps along its momentum with every singular value brought near to 1.

PyTorch's own takes no convolutions, and works in bf16, which most CPUs only emulate.
"""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize
from torch.nn.utils import get_total_norm

_QUINTIC, _ITERATIONS = (3.4445, -4.7750, 2.0315), 3


def orthogonalised(matrices: Tensor) -> Tensor:
    """By Newton-Schulz iteration, on a stack of them."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    (a, b, c), x = _QUINTIC, normalize(matrices.flatten(1)).view(matrices.shape)
    # Each iterate is a polynomial in the first Gram matrix times x, so only small matrices are multiplied.
    gram, identity = x @ x.mT, torch.eye(x.shape[1], dtype=x.dtype, device=x.device)
    # The Frobenius norm of the Gram matrix is a far tighter bound on the largest singular value.
    bound = torch.linalg.matrix_norm(gram, keepdim=True).clamp_min(1e-12)
    gram, whole = gram / bound, None
    for iteration in range(_ITERATIONS):
        factor = torch.baddbmm(a * identity + b * gram, gram, gram, alpha=c)
        whole = factor if whole is None else factor @ whole
        if iteration < _ITERATIONS - 1:
            gram = factor @ gram @ factor
    return (whole * bound.rsqrt()) @ x


@torch.no_grad()
def replace_gradients(weights: Sequence[Tensor], momenta: Sequence[Tensor], momentum: float, scale: float) -> None:
    """Plain SGD then takes Muon's step. Layers of one shape are done together."""
    alike = defaultdict(list)
    # After an overflow in fp16 the step is skipped, and must leave no trace.
    finite = get_total_norm([weight.grad for weight in weights if weight.grad is not None]).isfinite()
    for weight, kept in zip(weights, momenta, strict=True):
        if (gradient := weight.grad) is not None:
            kept.copy_(torch.where(finite, kept.lerp(gradient, 1 - momentum), kept))
            alike[weight.shape].append(gradient.lerp_(kept, momentum).movedim(1, -1))
    for gradients in alike.values():
        steps = orthogonalised(torch.stack(gradients).flatten(2))
        steps *= scale * max(steps.shape[1] / steps.shape[2], 1) ** 0.5
        for gradient, step in zip(gradients, steps, strict=True):
            gradient.copy_(step.reshape(gradient.shape))
