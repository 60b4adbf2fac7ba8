"""How many cores robustc's own thread pools and runtimes may use."""

import os


def usable_cores() -> int:
    """Those that the process is given: by its affinity, its container's quota and OMP_NUM_THREADS."""
    from joblib import cpu_count  # it takes a moment to import

    given, asked = cpu_count(only_physical_cores=True), os.environ.get("OMP_NUM_THREADS", "")
    return min(given, int(asked) or given) if asked.isdecimal() else given


def decoding_threads() -> int:
    return min(usable_cores(), 16)  # each may hold a photo of several hundred megabytes
