"""The names of devices, for code that must read them without loading torch."""

import re

from robustc.errors import InputError


def read_device(name: str) -> tuple[str, int]:
    """Its kind and number."""
    if not (match := re.fullmatch(r"(auto|cpu|mps|cuda)(?::(\d{1,4}))?", name.lower().replace("gpu", "cuda"))):
        raise InputError(f"'{name[:40]}' is not a device. Use auto, cpu, mps, cuda or cuda:N.")
    return match[1], int(match[2] or 0)
