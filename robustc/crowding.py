"""While other programs want the cores, PyTorch's waiting threads sleep instead of spinning. No result changes.

GNU OpenMP, which PyTorch uses on Linux, reads its settings only once. But it hardly spins while it has more threads
than there are cores, so a spare team of sleeping threads serves as a switch.
"""

import ctypes
import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from threading import Thread

_SECONDS_A_LOOK, _MOST_WAITING = 0.5, 0.1  # the second is a share of the first


def give_way_when_crowded() -> None:
    if sys.platform == "linux":
        Thread(target=_watch, daemon=True).start()


def _watch() -> None:
    while True:
        if _crowded():
            (holder := Thread(target=_hold_a_spare_team, daemon=True)).start()
            holder.join()


def _hold_a_spare_team() -> None:
    """The team ends with the thread that began it."""
    with suppress(OSError):  # torch may not be loaded yet
        openmp = ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD)
        openmp.GOMP_parallel(ctypes.CDLL(None).getpid, None, len(os.sched_getaffinity(0)) + 1, 0)
        while _crowded():
            pass


def _crowded() -> bool:
    before = _seconds_waited()
    time.sleep(_SECONDS_A_LOOK)
    return _seconds_waited() - before > _MOST_WAITING * _SECONDS_A_LOOK


def _seconds_waited() -> float:
    """For a core, by all of this process's threads."""
    with suppress(OSError):  # a thread may just have ended
        return sum(int(file.read_bytes().split()[1]) for file in Path("/proc/self/task").glob("*/schedstat")) / 1e9
    return float("nan")
