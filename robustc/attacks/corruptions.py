"""Common corruptions at five severities (Hendrycks and Dietterich, "Benchmarking Neural Network Robustness", 2019).

The strengths are those of ImageNet-C or, for thumbnails, of CIFAR-10-C. Darkness and colour casts are our own.
"""

import io
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import conv2d, pad

from robustc.attacks.light import COOL, WARM, in_whole_levels, tinted

SEVERITIES = (1, 2, 3, 4, 5)
LARGEST_THUMBNAIL = 64


def _gaussian_noise(x: Tensor, spread: float) -> Tensor:
    return x + spread * torch.randn_like(x)


def _shot_noise(x: Tensor, photons: float) -> Tensor:
    return torch.poisson(x * photons) / photons


def _impulse_noise(x: Tensor, share: float) -> Tensor:
    return torch.where(torch.rand_like(x) < share, torch.rand_like(x).round(), x)


def _bell(radius: int, sigma: float) -> Tensor:
    heights = torch.exp(-(torch.arange(-radius, radius + 1) ** 2) / (2 * sigma**2))
    return heights / heights.sum()


def _filtered(x: Tensor, kernel: Tensor, edges: str) -> Tensor:
    rows, columns = (length // 2 for length in kernel.shape)
    padded = pad(x, (columns, columns, rows, rows), edges)
    return conv2d(padded, kernel.to(x).repeat(x.shape[1], 1, 1, 1), groups=x.shape[1])


def _gaussian_blur(x: Tensor, sigma: float) -> Tensor:
    bell = _bell(int(4 * sigma + 0.5), sigma)
    return _filtered(_filtered(x, bell[None], "replicate"), bell[:, None], "replicate")


def _defocus_blur(x: Tensor, lens: tuple[float, float]) -> Tensor:
    radius, softness = lens
    reach, smoothing = (min(8, int(radius) + 2), 1) if radius <= 8 else (int(radius), 2)
    steps = torch.arange(-reach, reach + 1)
    disk, bell = (steps**2 + steps[:, None] ** 2 <= radius**2).float(), _bell(smoothing, softness)
    return _filtered(x, _filtered(disk[None, None] / disk.sum(), bell * bell[:, None], "reflect")[0, 0], "reflect")


def motion_blur(x: Tensor, trail: tuple[int, float], angles: Tensor | None = None) -> Tensor:
    """The camera moves one way, up to 45 degrees from level, and what it saw earlier fades."""
    (radius, sigma), (height, width) = trail, x.shape[2:]
    angles = (torch.rand(len(x)) - 0.5) * math.pi / 2 if angles is None else angles
    fade, blurred = _bell(2 * radius, sigma)[2 * radius :], torch.zeros_like(x)
    for image, result, angle in zip(pad(x, (2 * radius,) * 4, "replicate"), blurred, angles.tolist(), strict=True):
        for step, weight in enumerate((fade / fade.sum()).tolist()):
            top, left = (2 * radius + math.ceil(step * part - 0.5) for part in (math.sin(angle), math.cos(angle)))
            result.add_(image[:, top : top + height, left : left + width], alpha=weight)
    return blurred


def _brightness(x: Tensor, rise: float) -> Tensor:
    """Of HSV's value, so that hue and saturation stay."""
    value = x.amax(1, keepdim=True)
    return torch.where(value > 0, x / value, 1) * (value + rise).clamp(max=1)


def _contrast(x: Tensor, share: float) -> Tensor:
    return x.mean((2, 3), keepdim=True).lerp(x, share)


def _by_pillow(x: Tensor, change: Callable[[Image.Image], Image.Image]) -> Tensor:
    levels = (x * 255).round().byte().permute(0, 2, 3, 1).cpu().numpy()
    changed = np.stack(
        [np.asarray(change(Image.fromarray(each.squeeze(2) if x.shape[1] == 1 else each))) for each in levels]
    )
    return torch.from_numpy(changed.reshape(levels.shape)).to(x).permute(0, 3, 1, 2) / 255


def _pixelate(x: Tensor, share: float) -> Tensor:
    small = max(1, int(x.shape[3] * share)), max(1, int(x.shape[2] * share))
    return _by_pillow(
        x, lambda image: image.resize(small, Image.Resampling.BOX).resize(image.size, Image.Resampling.BOX)
    )


def _jpeg_compression(x: Tensor, quality: int) -> Tensor:
    def saved(image: Image.Image) -> Image.Image:
        image.save(file := io.BytesIO(), "JPEG", quality=quality)
        return Image.open(file)

    return _by_pillow(x, saved)


class Corruption(NamedTuple):
    apply: Callable[[Tensor, Any], Tensor]
    photos: tuple[Any, ...]
    thumbnails: tuple[Any, ...]


_DIMMING, _CASTS = (1 / 2, 1 / 3, 1 / 4, 1 / 6, 1 / 8), (0.5, 1, 1.5, 2, 3)
CORRUPTIONS = {
    "gaussian_noise": Corruption(_gaussian_noise, (0.08, 0.12, 0.18, 0.26, 0.38), (0.04, 0.06, 0.08, 0.09, 0.1)),
    "shot_noise": Corruption(_shot_noise, (60, 25, 12, 5, 3), (500, 250, 100, 75, 50)),
    "impulse_noise": Corruption(_impulse_noise, (0.03, 0.06, 0.09, 0.17, 0.27), (0.01, 0.02, 0.03, 0.05, 0.07)),
    "defocus_blur": Corruption(
        _defocus_blur,
        ((3, 0.1), (4, 0.5), (6, 0.5), (8, 0.5), (10, 0.5)),
        ((0.3, 0.4), (0.4, 0.5), (0.5, 0.6), (1, 0.2), (1.5, 0.1)),
    ),
    "gaussian_blur": Corruption(_gaussian_blur, (1, 2, 3, 4, 6), (0.4, 0.6, 0.7, 0.8, 1)),
    "motion_blur": Corruption(
        motion_blur,
        ((10, 3), (15, 5), (15, 8), (15, 12), (20, 15)),
        ((6, 1), (6, 1.5), (6, 2), (8, 2), (9, 2.5)),
    ),
    "brightness": Corruption(_brightness, (0.1, 0.2, 0.3, 0.4, 0.5), (0.05, 0.1, 0.15, 0.2, 0.3)),
    "contrast": Corruption(_contrast, (0.4, 0.3, 0.2, 0.1, 0.05), (0.75, 0.5, 0.4, 0.3, 0.15)),
    "pixelate": Corruption(_pixelate, (0.6, 0.5, 0.4, 0.3, 0.25), (0.95, 0.9, 0.85, 0.75, 0.65)),
    "jpeg_compression": Corruption(_jpeg_compression, (25, 18, 15, 10, 7), (80, 65, 58, 50, 40)),
    "darkness": Corruption(torch.mul, _DIMMING, _DIMMING),
    "warm_cast": Corruption(lambda x, by: tinted(x, WARM, by), _CASTS, _CASTS),
    "cool_cast": Corruption(lambda x, by: tinted(x, COOL, by), _CASTS, _CASTS),
}


def corrupted(x: Tensor, name: str, severity: int) -> Tensor:
    corruption = CORRUPTIONS[name]
    strengths = corruption.thumbnails if min(x.shape[2:]) <= LARGEST_THUMBNAIL else corruption.photos
    return in_whole_levels(corruption.apply(x, strengths[severity - 1]))
