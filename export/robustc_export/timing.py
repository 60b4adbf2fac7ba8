"""Latency at batch 1 and throughput, from NumPy pixels to NumPy logits, with the runtimes taking turns."""

import time
from collections.abc import Sequence

import numpy as np

from robustc.console import working
from robustc.report.export_table import Timing
from robustc_export.runtime import Runtime

THROUGHPUT_BATCH = 32
_ROUNDS, _SECONDS_PER_TURN, _FEWEST_CALLS = 3, 0.1, 3
_SETTLE_SECONDS = 0.05  # lets the last runtime's threads stop spinning


@working("Timing")
def time_runtimes(runtimes: Sequence[Runtime], pixels: np.ndarray) -> list[Timing]:
    latencies, batch_times = (times_of(runtimes, pixels, size) for size in (1, THROUGHPUT_BATCH))
    return [
        Timing(
            latency_ms=round(1000 * float(np.median(one)), 4),
            latency_p95_ms=round(1000 * float(np.quantile(one, 0.95)), 4),
            images_per_second=round(THROUGHPUT_BATCH / float(np.median(many)), 1),
        )
        for one, many in zip(latencies, batch_times, strict=True)
    ]


def times_of(runtimes: Sequence[Runtime], pixels: np.ndarray, size: int, rounds: int = _ROUNDS) -> list[list[float]]:
    """The seconds that each call took, on a batch of that size."""
    batch = np.ascontiguousarray(pixels[np.arange(size) % len(pixels)])
    times: list[list[float]] = [[] for _ in runtimes]
    for _ in range(rounds):
        for runtime, own in zip(runtimes, times, strict=True):
            time.sleep(_SETTLE_SECONDS)
            own += _turn(runtime, batch, _FEWEST_CALLS if size == 1 else 1)
    return times


def _turn(runtime: Runtime, pixels: np.ndarray, fewest: int) -> list[float]:
    """The first call is a warm-up. No other is left out."""
    runtime.logits(pixels)
    times: list[float] = []
    end = time.perf_counter() + _SECONDS_PER_TURN
    while (started := time.perf_counter()) < end or len(times) < fewest:
        runtime.logits(pixels)
        times.append(time.perf_counter() - started)
    return times
