"""The one way from an image to a model's pixels: upright, opaque, in sRGB, and fitted to its input."""

import io
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from robustc.data.colour import in_8_bits, is_deep, plain, read_low_bytes
from robustc.data.stored import Stamp, stamp
from robustc.errors import InputError, first_line
from robustc.preprocessing import Preprocessing

MAX_PIXELS = 80_000_000
_MOST_ASPECT = 20  # a longer strip would take too much memory to resize whole
# Pillow picks a decoder by content, and its EPS one would hand the file to Ghostscript.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"hevm", b"hevs", b"mif1", b"msf1")
UNREADABLE = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, Image.DecompressionBombError)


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


def stamp_of(file: ImageFile) -> Stamp:
    return (file.container.name, file.length, str(file.offset)) if isinstance(file, Embedded) else stamp(file)


def why_unreadable(error: Exception) -> str:
    return "it is empty or not an image" if isinstance(error, Image.UnidentifiedImageError) else first_line(error)


def open_image(file: ImageFile) -> Image.Image:
    """Read the header only. Raises one of UNREADABLE."""
    try:
        image = Image.open(_stream(file), formats=_FORMATS)
    except Image.UnidentifiedImageError as error:
        if not _is_heic(file):
            raise
        try:
            from pillow_heif import HeifImageFile  # not registered with Pillow, which the host program shares

            image = HeifImageFile(_stream(file))
        except ImportError:  # not UNREADABLE, or a folder from an iPhone would be trained on without its photos
            raise InputError(
                f"{file} is a HEIC photo, which needs robustc's heic extra. Run: pip install pillow-heif"
            ) from None
        except SyntaxError:
            raise error from None
    if image.width * image.height > MAX_PIXELS:
        image.close()
        raise ValueError(f"it has over {MAX_PIXELS // 10**6} megapixels")
    return image


def _is_heic(file: ImageFile) -> bool:
    with file.opened() if isinstance(file, Embedded) else file.open("rb") as stream:
        return stream.read(12)[4:] in [b"ftyp" + brand for brand in _HEIC_BRANDS]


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


def read_image(file: ImageFile, preprocessing: Preprocessing) -> Image.Image:
    """At its own size."""
    if preprocessing.white_level and (samples := deep_samples(file)) is not None:
        return in_8_bits(samples, preprocessing.white_level)
    with open_image(file) as image:
        return upright(image, preprocessing)


def upright(image: Image.Image, preprocessing: Preprocessing) -> Image.Image:
    return plain(ImageOps.exif_transpose(image), preprocessing.white_level, preprocessing.profiles)


def read_pixels(file: ImageFile, preprocessing: Preprocessing) -> np.ndarray:
    return fitted(read_image(file, preprocessing), preprocessing)


def fitted(image: Image.Image, preprocessing: Preprocessing) -> np.ndarray:
    """uint8, height x width x channels, from an image that is grey or RGB."""
    image, (rows, columns) = in_mode(image, preprocessing), preprocessing.shape
    box, (width, height) = placement(image.size, preprocessing)
    if preprocessing.crop and preprocessing.fit != "pad" and max(image.size) < _MOST_ASPECT * min(image.size):
        # The same pixels as by the box, but rounded exactly as torchvision's two steps round them.
        scales = [columns / (box[2] - box[0]), rows / (box[3] - box[1])]
        left, top, *whole = (
            round(each * scale) for each, scale in zip((*box[:2], *image.size), scales * 2, strict=True)
        )
        image = image.resize((whole[0], whole[1]), preprocessing.filter).crop((left, top, left + columns, top + rows))
    else:
        image = image.resize((width, height), preprocessing.filter, box)
    if image.size != (columns, rows):
        inside, image = image, Image.new(image.mode, (columns, rows))
        image.paste(inside, ((columns - width) // 2, (rows - height) // 2))
    return np.asarray(image).reshape(rows, columns, preprocessing.channels)


def in_mode(image: Image.Image, preprocessing: Preprocessing) -> Image.Image:
    mode = "L" if preprocessing.channels == 1 else "RGB"
    return image if image.mode == mode else image.convert(mode)


@lru_cache(256)  # fractions are slow, and most images of a set have one size
def placement(
    size: tuple[int, int], preprocessing: Preprocessing
) -> tuple[tuple[float, float, float, float], tuple[int, int]]:
    """The box of the image that a model sees, and the width and height that it is resized to."""
    (width, height), (rows, columns) = size, preprocessing.shape
    across, down = Fraction(columns, width), Fraction(rows, height)
    if preprocessing.fit == "pad":
        scale = min(across, down)
        return (0, 0, width, height), (max(1, round(width * scale)), max(1, round(height * scale)))
    if preprocessing.fit != "squash":
        across = down = max(across, down)

    def middle(length: int, kept: int, scale: Fraction) -> tuple[float, float]:
        if preprocessing.resize_to is None:
            return float(length - kept / scale) / 2, float(length + kept / scale) / 2
        resized = int(length * scale * preprocessing.resize_to / rows)  # as torchvision does
        start = round((resized - kept) / 2)
        return start * length / resized, (start + kept) * length / resized

    (left, right), (top, bottom) = middle(width, columns, across), middle(height, rows, down)
    return (left, top, right, bottom), (columns, rows)


def from_array(pixels: np.ndarray) -> Image.Image:
    pixels = pixels if pixels.dtype == np.uint8 else pixels.round().astype(np.uint8)  # levels that a program gave
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
