"""How an image becomes a model's input. This is the only record of it, for runs, exported files and flags alike."""

from typing import NamedTuple

from PIL import Image

from robustc.manifest import ModelCard

_FITS = {
    "crop": "crop the largest centred square, then resize with Pillow's bicubic filter",
    "pad": "resize the longer side to fit with Pillow's bicubic filter, then centre on a black square",
    "squash": "resize the whole image to a square with Pillow's bicubic filter",
}


class Normalisation(NamedTuple):
    """Of RGB pixels in [0, 1]. Any swap to BGR comes after it."""

    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    bgr: bool | None = None  # None is RGB, unless a trial shows otherwise

    def __str__(self) -> str:
        order = ", in BGR order" * bool(self.bgr)
        if set(self.mean) == {0} and set(self.std) in ({1}, {1 / 255}):
            return f"pixels from 0 to {1 / self.std[0]:.0f}{order}"
        mean, std = (",".join(f"{each:.4g}" for each in values) for values in (self.mean, self.std))
        return f"mean {mean} and std {std}{order}"


class Preprocessing(NamedTuple):
    """What someone else's model does not state is 0 or None."""

    size: int = 0  # the height, and the width too unless that is given
    channels: int = 0
    fit: str | None = None  # crop, pad or squash. None crops.
    white_level: float | None = None  # of images with over 8 bits. If None, 65535, or 1 for floats.
    profiles: bool = True  # whether a colour profile is converted to sRGB. torchvision and its like ignore them.
    crop: float | None = None  # the share of the side that is kept
    filter: int = Image.Resampling.BICUBIC.value
    width: int | None = None
    normalisation: Normalisation = Normalisation()
    states_normalisation: bool = False  # if not, that one is only likely

    @classmethod
    def of(cls, card: ModelCard) -> "Preprocessing":
        """robustc's own models normalise for themselves."""
        spec = card.model
        return cls(spec.image_size, spec.channels, spec.fit, spec.white_level, card.rules.reads_faithfully)

    @property
    def shape(self) -> tuple[int, int]:
        return self.size, self.width or self.size

    @property
    def resize_to(self) -> int | None:
        """The height before the middle is cut out."""
        return int(self.size / self.crop + 1e-6) if self.crop else None

    def in_words(self) -> str:
        profiles = "convert any colour profile to sRGB, " * self.profiles
        return f"Apply EXIF orientation, {profiles}{_FITS[self.fit or 'crop']}."
