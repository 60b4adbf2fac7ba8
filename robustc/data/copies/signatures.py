"""What is kept of each image in order to recognise it again, whatever size or fit a model reads it at."""

import hashlib

import numpy as np
from PIL import Image

SIDE = 32
_MIDDLE = (3, 3, SIDE - 3, SIDE - 3)
SIGNATURE = np.dtype(
    [
        ("thumbnail", np.uint8, (SIDE, SIDE)),  # grey, of the whole image
        ("colour", np.uint8, 3),  # its mean
        ("size", "<u4", 2),  # width and height
        ("bytes", "<u8"),  # of its file
        ("key", "<u8"),  # the same for exact copies
    ]
)


def signature_of(image: Image.Image, file_bytes: int = 0) -> np.ndarray:
    small = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=1.5).convert("RGB")
    colour, grey = small.reduce(SIDE, _MIDDLE).getpixel((0, 0)), np.frombuffer(small.convert("L").tobytes(), np.uint8)
    return np.array((grey.reshape(SIDE, SIDE), colour, image.size, file_bytes, key_of(small.tobytes())), SIGNATURE)


def key_of(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])
