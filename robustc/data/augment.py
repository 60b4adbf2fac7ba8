"""Random views of a batch, made on its device. Each image gets its own."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

_MOST_STRETCH = 4 / 3
_MOST_STOPS, _MOST_CONTRAST, _MOST_TINT = 1.2, 0.7, 0.1  # as powers of 2
_MOST_HAZE, _RELIT_SHARE = 0.2, 1 / 6  # that share of the images get each kind of change


def shift_and_flip(images: Tensor, most: int, flip: bool) -> Tensor:
    """Move each NHWC image by up to `most` pixels, filling with black, and mirror half."""
    count, size, device = len(images), images.shape[1], images.device
    padded = functional.pad(images, (0, 0, most, most, most, most))
    rows, columns = torch.randint(2 * most + 1, (2, count, 1), device=device) + torch.arange(size, device=device)
    if flip:
        columns = torch.where(torch.rand(count, 1, device=device) < 0.5, columns.flip(1), columns)
    return padded[torch.arange(count, device=device)[:, None, None], rows[:, :, None], columns[:, None, :]]


def resized_crop(x: Tensor, least_area: float, flip: bool, turn: bool = False) -> Tensor:
    """A random rectangle of each NCHW image, with at least that share of its area, stretched to the whole.

    With `turn` it lies at any angle, and the image's reflection fills the corners that stick out.
    """
    area, stretch, side, *place = torch.rand(5, len(x), device=x.device)
    area = least_area + (1 - least_area) * area
    # Limited, so that the rectangle fits without a second draw.
    stretch = ((2 * stretch - 1) * (-area.log()).clamp_max(math.log(_MOST_STRETCH))).exp()
    width, height = (area * stretch).sqrt(), (area / stretch).sqrt()
    across, down = (2 * place[0] - 1) * (1 - width), (2 * place[1] - 1) * (1 - height)
    if flip:
        width = torch.where(side < 0.5, -width, width)
    angle = 2 * math.pi * torch.rand_like(area) if turn else torch.zeros_like(area)
    cos, sin = angle.cos(), angle.sin()
    maps = torch.stack([width * cos, -height * sin, across, width * sin, height * cos, down], 1).view(-1, 2, 3)
    grid = functional.affine_grid(maps, list(x.shape), align_corners=False)
    return functional.grid_sample(x, grid, padding_mode="reflection", align_corners=False).clamp_(0, 1)


def relit(x: Tensor) -> Tensor:
    """Some of the NCHW images in other light, for a network that levels its input.

    Levelling undoes a change that treats dark and bright pixels alike, so these are the changes that it cannot undo:
    exposure that burns out the highlights, curves of contrast and white balance, and haze of the image's own colour.
    """
    chosen, strength, *tints = torch.rand(2 + x.shape[1], len(x), 1, 1, 1, dtype=x.dtype, device=x.device)
    burnt, curved, hazy = ((chosen // _RELIT_SHARE) == kind for kind in range(3))
    curve = _MOST_CONTRAST * (2 * strength - 1) + _MOST_TINT * (2 * torch.cat(tints, 1) - 1)
    colour = x.mean((2, 3), keepdim=True)
    haze = hazy * (strength * (colour - colour.amin(1, keepdim=True))).clamp(max=_MOST_HAZE)
    return (
        torch.addcmul(haze, x, 2 ** (burnt * _MOST_STOPS * strength) - haze).clamp_(max=1).pow_(2 ** (curved * curve))
    )


def cut_mix(x: Tensor, share: float) -> Tensor:
    """CutMix (Yun et al., 2019): that share of the NCHW images get a square, up to half their area, from another."""
    chosen, area, *corner = torch.rand(4, len(x), 1, device=x.device)
    side = (area * (chosen < share) / 2).sqrt()
    centres = (torch.arange(x.shape[2], device=x.device) + 0.5) / x.shape[2]
    rows, columns = ((centres > start) & (centres < start + side) for start in (at * (1 - side) for at in corner))
    inside = (rows[:, :, None] & columns[:, None, :])[:, None]
    return torch.where(inside, x.roll(1, 0), x)


def mixup(x: Tensor, share: float) -> Callable[[Tensor], Tensor]:
    """Mixup (Zhang et al., 2018). The result blends that share of a tensor's rows, by up to half, with the row before.

    It blends the images `x` and all that is known about them alike.
    """
    chosen, weight = torch.rand(2, len(x), dtype=x.dtype, device=x.device)
    weight = weight * (chosen < share) / 2
    return lambda rows: rows.lerp(rows.roll(1, 0), weight.view(-1, *[1] * (rows.dim() - 1)))
