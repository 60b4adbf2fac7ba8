"""Keeping freed memory for the next step.

glibc hands every large block back to the system, and a step then spends up to half its time faulting the same pages
in again.
"""

import ctypes
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from malloc.h
_USUAL_MMAP_THRESHOLD = 2**25  # where glibc's own adjustment ends up; it cannot be switched on again
_keeping = threading.Lock()


@contextmanager
def keeping_freed_memory(wanted: bool) -> Iterator[None]:
    """Where one is nested in another, the outer one decides when it ends."""
    if not wanted or platform.libc_ver()[0] != "glibc" or not _keeping.acquire(blocking=False):
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_MMAP_THRESHOLD, 2**30)
    libc.mallopt(_TRIM_THRESHOLD, 2**31 - 1)
    try:
        yield
    finally:
        libc.mallopt(_MMAP_THRESHOLD, _USUAL_MMAP_THRESHOLD)
        libc.mallopt(_TRIM_THRESHOLD, 2 * _USUAL_MMAP_THRESHOLD)
        libc.malloc_trim(0)
        _keeping.release()
