"""Whether two thumbnails show the same picture. Photos of like things share their outline, so the detail decides."""

import numpy as np

from robustc.data.copies.signatures import SIDE

# Set by eye on flowers, waste, CIFAR-10 and Fashion-MNIST, where two different pairs of trousers can reach 0.98.
_ALIKE, _ALIKE_IF_GREY, _ALIKE_IF_SMALL_AND_GREY = 0.92, 0.98, 0.99
_UNMOVED, _ALIKE_IF_UNMOVED = 0.9993, 0.75  # coarse saving spoils a small image's detail, and leaves its outline
_MOST_COLOUR_CHANGE, _ALIKE_IF_RECOLOURED, _SAME_HUE, _NEARLY_GREY = 20, 0.95, 0.8, 4
_FREQUENCIES = 8
_ALIGNING_BLURS = (1.6, 1.0, 0.7)  # in thumbnail pixels: coarse to fine
_MOST_SHIFT, _MOST_ZOOM = 3.0, 0.15
_DETAIL, _SURROUND = 0.7, 1.6
_NOISE = 1.5  # grey levels that saving again may add
_MARGIN = 3  # pixels that a shift may have brought in
_PLACES = np.arange(SIDE, dtype=np.float32)
_CENTRED = _PLACES - (SIDE - 1) / 2
_TAPER = ((SIDE / 2 - 2 - np.abs(_CENTRED)) / 6).clip(0, 1)
_WINDOW = _TAPER[:, None] * _TAPER  # the borders are what a shift changes most
_INSIDE = np.s_[:, _MARGIN:-_MARGIN, _MARGIN:-_MARGIN]


def same_picture(first: np.ndarray, second: np.ndarray, recoloured: bool = True) -> np.ndarray:
    """For each pair of signatures."""
    alike = np.abs(first["colour"].astype(int) - second["colour"]).max(1) <= _MOST_COLOUR_CHANGE
    same = alike | (recoloured & _same_hue(first["colour"], second["colour"]))
    if not same.any():
        return same
    first, second, alike = first[same], second[same], alike[same]
    grey = np.ptp(first["colour"], axis=1) + np.ptp(second["colour"], axis=1).astype(int) == 0
    small = np.maximum(first["size"].min(1), second["size"].min(1)) < 2 * SIDE
    needed = np.where(grey, np.where(small, _ALIKE_IF_SMALL_AND_GREY, _ALIKE_IF_GREY), _ALIKE)
    unmoved = (outlines(first["thumbnail"]) * outlines(second["thumbnail"])).sum(1) > _UNMOVED
    needed = np.where(
        alike, np.where(unmoved, _ALIKE_IF_UNMOVED, needed), np.where(small, np.inf, _ALIKE_IF_RECOLOURED)
    )
    one, other = first["thumbnail"], second["thumbnail"]
    gain = np.where(alike, 1, one.std((1, 2)) / other.std((1, 2)).clip(min=1))  # aligning needs the same contrast
    same[same] = likeness(one, other * gain[:, None, None]) > needed
    return same


def _same_hue(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Or one is grey. One product in red and in blue may share every detail, and is still two pictures."""
    one, other = (colour - colour.mean(1, keepdims=True) for colour in (first, second))
    lengths = np.linalg.norm([one, other], axis=2)
    return (lengths.min(0) < _NEARLY_GREY) | ((one * other).sum(1) > _SAME_HUE * lengths.prod(0))


def turned_alike(signatures: np.ndarray, power: int) -> np.ndarray:
    """Each mirrored and turned to a position that its own picture decides, and that its copies therefore share.

    A copy of a picture that is nearly in balance may tip the other way. It seldom does for two odd values of `power`.
    """
    signatures, odd = signatures.copy(), np.arange(_FREQUENCIES) % 2
    for start in range(0, len(signatures), 4096):
        thumbnails = signatures["thumbnail"][start : start + 4096]
        spectra = outlines(thumbnails).reshape(-1, _FREQUENCIES, _FREQUENCIES)
        # A mirror changes the sign of the frequencies that are odd along it, and only those.
        upside_down = (spectra**power * np.outer(odd, 1 - odd)).sum((1, 2)) < 0
        mirrored = (spectra**power * np.outer(1 - odd, odd)).sum((1, 2)) < 0
        on_its_side = (np.triu(sizes := np.abs(spectra) ** power, 1) - np.tril(sizes, -1)).sum((1, 2)) < 0
        thumbnails[upside_down] = thumbnails[upside_down, ::-1]
        thumbnails[mirrored] = thumbnails[mirrored, :, ::-1]
        thumbnails[on_its_side] = thumbnails[on_its_side].transpose(0, 2, 1)
    return signatures


def outlines(thumbnails: np.ndarray) -> np.ndarray:
    """Unit vectors of the lowest frequencies, which a copy keeps. A blank image's is zero."""
    order = np.arange(_FREQUENCIES, dtype=np.float32)
    cosines = np.cos(np.float32(np.pi / SIDE) * order[:, None] * (_PLACES + 0.5))
    means = np.tensordot(thumbnails, _WINDOW / _WINDOW.sum())[:, None, None]
    # Weighted up with frequency, or the lowest few would make all photos with a sky look alike.
    spectra = (cosines @ (_WINDOW * (thumbnails - means)) @ cosines.T) * np.hypot(order[:, None], order) ** 0.5
    vectors = spectra.reshape(len(thumbnails), _FREQUENCIES**2)
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors * (lengths > SIDE**2 / 8) / lengths.clip(min=1)


def likeness(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Up to 1 for each pair: how well their detail agrees once the second is shifted and scaled onto the first."""
    first, second = first.astype(np.float32), second.astype(np.float32)
    places = _aligning(first, second)
    fine, coarse = (_sampled(first, _PLACES, _PLACES, blur) for blur in (_DETAIL, _SURROUND))
    other_fine, other_coarse = (_sampled(second, *places, blur) for blur in (_DETAIL, _SURROUND))
    one, other = fine - coarse, other_fine - other_coarse
    # Faint detail counts as much as a strong edge, down to the noise.
    weight = 1 / (_sampled(one**2 + other**2, _PLACES, _PLACES, _SURROUND) + _NOISE**2)
    agreed, one_size, other_size = ((weight * each)[_INSIDE].sum((1, 2)) for each in (one * other, one**2, other**2))
    return agreed / np.sqrt(one_size * other_size).clip(min=1e-3)


def _aligning(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each row and column of `first` lies in `second`, by Lucas and Kanade's method."""
    motion = np.zeros((len(first), 4, 1), np.float32)  # shift and zoom, down and then across
    limits = np.array([[_MOST_SHIFT], [_MOST_ZOOM]] * 2, np.float32)
    down = across = _PLACES
    for blur in _ALIGNING_BLURS:
        target = _sampled(first, _PLACES, _PLACES, blur)
        error = (target - _sampled(second, down, across, blur))[_INSIDE].reshape(len(first), -1, 1)
        vertical, horizontal = np.gradient(target, axis=(1, 2))
        effects = vertical, vertical * _CENTRED[:, None], horizontal, horizontal * _CENTRED
        slopes = np.stack([each[_INSIDE].reshape(len(first), -1) for each in effects], 1)
        curvature = slopes @ slopes.transpose(0, 2, 1) + np.eye(4, dtype=np.float32)
        step = np.linalg.solve(curvature, slopes @ (error - error.mean(1, keepdims=True)))
        motion = (motion + step).clip(-limits, limits)
        down, across = (_PLACES + motion[:, axis] + motion[:, axis + 1] * _CENTRED for axis in (0, 2))
    return down, across


def _sampled(images: np.ndarray, down: np.ndarray, across: np.ndarray, blur: float) -> np.ndarray:
    """At those rows and columns, through a Gaussian."""

    def weights(places: np.ndarray) -> np.ndarray:
        distances = (places.clip(0, SIDE - 1)[..., None] - _PLACES) / blur
        gaussian = np.exp(-0.5 * (distances**2).clip(max=40))
        return gaussian / gaussian.sum(-1, keepdims=True)

    return weights(down) @ images @ weights(across).swapaxes(-1, -2)
