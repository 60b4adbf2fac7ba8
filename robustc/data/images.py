"""The one way from an image to a model's pixels: upright, opaque, in sRGB, and fitted to a square."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from robustc.data.colour import in_8_bits, is_deep, plain, read_low_bytes
from robustc.data.stored import stamp
from robustc.errors import first_line
from robustc.manifest import FIRST_RULES, ModelCard

MAX_PIXELS = 80_000_000
_MOST_ASPECT = 20  # a longer strip would take too much memory to resize whole
# Pillow picks a decoder by content, and its EPS one would hand the file to Ghostscript.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")
UNREADABLE = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, Image.DecompressionBombError)
_FITS = {
    "crop": "crop the largest centred square, then resize with Pillow's bicubic filter",
    "pad": "resize the longer side to fit with Pillow's bicubic filter, then centre on a black square",
    "squash": "resize the whole image to a square with Pillow's bicubic filter",
}


@dataclass(frozen=True, slots=True)
class Embedded:
    """An image file that lies inside another file."""

    container: Path
    offset: int
    length: int
    name: str

    def __str__(self) -> str:
        return self.name

    def opened(self) -> io.BytesIO:
        with self.container.open("rb") as file:
            file.seek(self.offset)
            return io.BytesIO(file.read(self.length))


ImageFile = Path | Embedded


def stamp_of(file: ImageFile) -> tuple[str, int, int]:
    """A name, the size in bytes, and a number. They change when the file does."""
    return (file.container.name, file.length, file.offset) if isinstance(file, Embedded) else stamp(file)


class Reading(NamedTuple):
    """How a model's images are read."""

    size: int
    channels: int
    fit: str = "crop"
    white_level: float | None = None  # of images with over 8 bits. If None, 65535, or 1 for floats.
    profiles: bool = True
    # Other people's models may state these.
    resize_to: int | None = None  # the shorter side or, for `squash`, both, before the middle is cut out
    filter: int = Image.Resampling.BICUBIC.value

    @classmethod
    def of(cls, card: ModelCard) -> "Reading":
        spec = card.model
        return cls(spec.image_size, spec.channels, spec.fit, spec.white_level, card.data.rules > FIRST_RULES)

    def in_words(self) -> str:
        return f"Apply EXIF orientation, {'convert any colour profile to sRGB, ' * self.profiles}{_FITS[self.fit]}."


def why_unreadable(error: Exception) -> str:
    return "it is empty or not an image" if isinstance(error, Image.UnidentifiedImageError) else first_line(error)


def open_image(file: ImageFile) -> Image.Image:
    """Read the header only. Raises one of UNREADABLE."""
    try:
        image = Image.open(_stream(file), formats=_FORMATS)
    except Image.UnidentifiedImageError as error:
        from pillow_heif import HeifImageFile  # not registered with Pillow, which the host program shares

        try:
            image = HeifImageFile(_stream(file))
        except SyntaxError:
            raise error from None
    if image.width * image.height > MAX_PIXELS:
        image.close()
        raise ValueError(f"it has over {MAX_PIXELS // 10**6} megapixels")
    return image


def _stream(file: ImageFile) -> Path | io.BytesIO:
    return file.opened() if isinstance(file, Embedded) else file


def deep_samples(file: ImageFile) -> np.ndarray | None:
    """The values as stored, if they have over 8 bits."""
    with open_image(file) as image:
        if not is_deep(image):
            return None
        samples = np.asarray(ImageOps.exif_transpose(image))
    if samples.ndim == 2:
        return samples
    with open_image(file) as image:
        read_low_bytes(image)
        return (samples.astype(np.uint16) << 8 | np.asarray(ImageOps.exif_transpose(image)))[..., :3]


def read_image(file: ImageFile, reading: Reading) -> Image.Image:
    """At its own size."""
    if reading.white_level and (samples := deep_samples(file)) is not None:
        return in_8_bits(samples, reading.white_level)
    with open_image(file) as image:
        return upright(image, reading)


def upright(image: Image.Image, reading: Reading) -> Image.Image:
    return plain(ImageOps.exif_transpose(image), reading.white_level, reading.profiles)


def read_pixels(file: ImageFile, reading: Reading) -> np.ndarray:
    return fitted(read_image(file, reading), reading)


def fitted(image: Image.Image, reading: Reading) -> np.ndarray:
    """uint8, height x width x channels, from an image that is grey or RGB."""
    image, side = in_mode(image, reading), reading.size
    box, (width, height) = placement(image.size, reading)
    if reading.resize_to and reading.fit != "pad" and max(image.size) < _MOST_ASPECT * min(image.size):
        # The same pixels as by the box, but rounded exactly as torchvision's two steps round them.
        scales = [side / (box[axis + 2] - box[axis]) for axis in (0, 1)]
        left, top, *whole = (
            round(each * scale) for each, scale in zip((*box[:2], *image.size), scales * 2, strict=True)
        )
        image = image.resize((whole[0], whole[1]), reading.filter).crop((left, top, left + side, top + side))
    else:
        image = image.resize((width, height), reading.filter, box)
    if image.size != (side, side):
        inside, image = image, Image.new(image.mode, (side, side))
        image.paste(inside, ((side - width) // 2, (side - height) // 2))
    return np.asarray(image).reshape(side, side, reading.channels)


def in_mode(image: Image.Image, reading: Reading) -> Image.Image:
    mode = "L" if reading.channels == 1 else "RGB"
    return image if image.mode == mode else image.convert(mode)


def placement(size: tuple[int, int], reading: Reading) -> tuple[tuple[float, float, float, float], tuple[int, int]]:
    """The box of the image that a model sees, and the width and height that it is resized to."""
    (width, height), side, squash = size, reading.size, reading.fit == "squash"
    if reading.fit == "pad":
        return (0, 0, width, height), (
            max(1, round(width * side / max(size))),
            max(1, round(height * side / max(size))),
        )

    def middle(length: int) -> tuple[float, float]:
        if reading.resize_to is None:
            return (0, length) if squash else ((length - min(size)) / 2, (length + min(size)) / 2)
        resized = reading.resize_to if squash else int(reading.resize_to * length / min(size))  # as torchvision does
        start = round((resized - side) / 2)
        return start * length / resized, (start + side) * length / resized

    (left, right), (top, bottom) = middle(width), middle(height)
    return (left, top, right, bottom), (side, side)


def from_array(pixels: np.ndarray) -> Image.Image:
    pixels = pixels if pixels.dtype == np.uint8 else pixels.round().astype(np.uint8)  # levels that a program gave
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
