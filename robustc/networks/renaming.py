"""Renaming a network's tensors by rule."""

import re
from collections.abc import Iterable

from torch import Tensor

Tensors = dict[str, Tensor]


def renamed(tensors: Tensors, rules: Iterable[tuple]) -> Tensors:
    """Each rule is a pattern and its replacement, and sees the result of those before it."""
    for pattern, replacement in rules:
        tensors = {re.sub(pattern, replacement, name): tensor for name, tensor in tensors.items()}
    return tensors


def without(tensors: Tensors, *starts: str) -> Tensors:
    return {name: tensor for name, tensor in tensors.items() if not name.startswith(starts)}
