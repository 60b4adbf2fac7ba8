"""The same scene in other light. Exposure multiplies the stored pixel values."""

from collections.abc import Callable

from torch import Tensor

WARM, COOL = (1.0, 0.85, 0.65), (0.65, 0.85, 1.0)


def tinted(x: Tensor, gains: tuple[float, float, float], strength: float = 1) -> Tensor:
    """A grey image only grows darker."""
    each = x.new_tensor(gains).pow(strength).view(-1, 1, 1)
    return x * (each if x.shape[1] == len(each) else each.mean())


def in_whole_levels(x: Tensor) -> Tensor:
    """As a camera would store it."""
    return (x.clamp(0, 1) * 255).round() / 255


LIGHTS: dict[str, Callable[[Tensor], Tensor]] = {
    "half": lambda x: x / 2,
    "quarter": lambda x: x / 4,
    "double": lambda x: x * 2,
    "warm": lambda x: tinted(x, WARM),
    "cool": lambda x: tinted(x, COOL),
    "flat": lambda x: (x + x.mean((1, 2, 3), keepdim=True)) / 2,
}


def in_light(x: Tensor, name: str) -> Tensor:
    return in_whole_levels(LIGHTS[name](x))
