"""Ctrl-C, Ctrl-Break, a scheduler's SIGTERM and a closed terminal's SIGHUP: each stops the job once it is saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


def _stops() -> list[int]:
    """Only Windows has SIGBREAK. It is also all that one program can send to another there."""
    return [getattr(signal, name) for name in ("SIGTERM", "SIGBREAK") if hasattr(signal, name)]


def _hangups() -> list[int]:
    """SIGHUP, unless the system has none or `nohup` has asked for it to be ignored."""
    number = getattr(signal, "SIGHUP", None)
    return [number] if number and signal.getsignal(number) != signal.SIG_IGN else []


def stop_like_ctrl_c() -> None:
    """For the command line, which owns its process."""

    def hang_up(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_IGN)  # the shell and the terminal each send one
        raise KeyboardInterrupt

    for number in _stops():
        signal.signal(number, signal.default_int_handler)
    for number in _hangups():
        signal.signal(number, hang_up)


@contextmanager
def deferred_interrupts() -> Iterator[threading.Event]:
    """The event is set at the first signal. A second one interrupts at once, unless it is a hang-up."""
    asked = threading.Event()
    if threading.current_thread() is not threading.main_thread():  # only it may handle signals
        yield asked
        return

    hangups = _hangups()

    def note(number: int, _: object) -> None:
        if asked.is_set() and number not in hangups:
            raise KeyboardInterrupt
        asked.set()

    before = {number: signal.signal(number, note) for number in (signal.SIGINT, *_stops(), *hangups)}
    try:
        yield asked
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
