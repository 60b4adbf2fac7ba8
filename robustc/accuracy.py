"""An accuracy, in percent, and what to hold it against."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import SupportsInt

_Z_95 = 1.959964


def share(count: SupportsInt, total: SupportsInt) -> float:
    return round(100 * int(count) / int(total), 2)


def commonest(labels: Iterable[int]) -> int:
    """How many images the largest class has."""
    return max(Counter(labels).values())


def interval(count: int, total: int) -> tuple[float, float]:
    """Wilson's 95% interval for an accuracy. It covers the choice of images, not a stronger attack."""
    spread = _Z_95 * math.sqrt(count * (total - count) / total + _Z_95**2 / 4)
    low, high = (100 * (count + _Z_95**2 / 2 + side * spread) / (total + _Z_95**2) for side in (-1, 1))
    return abs(round(low, 2)), round(high, 2)
