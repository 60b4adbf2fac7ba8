"""Messages and progress. They go through the `robustc` logger to stderr, so that stdout holds only the result."""

import errno
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, TextIO, cast

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.text import Text

from robustc.norms import norm_of

LOG_SECONDS = 60
_LOOKS = {logging.WARNING: ("Warning: ", "yellow"), logging.ERROR: ("Error: ", "red")}


class _Stderr:
    """Whatever `sys.stderr` is at the moment, except that a write never fails: no message is worth a run."""

    @property
    def _stream(self) -> Any:
        return getattr(sys.stderr, "rich_proxied_file", sys.stderr)  # rich wraps it while a bar is shown

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> None:
        try:
            self._stream.write(text)
            self._stream.flush()
        except (AttributeError, ValueError):  # there is none, or it was closed
            pass
        except OSError as error:
            # The reader has gone for good. Libraries write here too, and Python's last flush sets the exit code.
            if error.errno in (errno.EPIPE, errno.EIO, errno.EINVAL):  # the last is Windows'
                with suppress(OSError), open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                    os.dup2(nowhere.fileno(), self._stream.fileno())

    def flush(self) -> None:
        pass


# Markup is off because paths and class names are the user's text.
messages = Console(file=cast(TextIO, _Stderr()), markup=False, highlight=False, emoji=False, soft_wrap=True)
results = Console(markup=False, highlight=False, emoji=False)


class _DefaultHandler(logging.Handler):
    """It stands back for a handler of the caller's on our logger, and for any that would show the same line."""

    def shows(self, level: int) -> bool:
        above = logging.root.handlers if logger.propagate else []
        on_screen = [each for each in above if getattr(each, "stream", each) in (sys.stdout, _Stderr()._stream)]
        return logger.handlers == [self] and all(level < each.level for each in on_screen)

    def emit(self, record: logging.LogRecord) -> None:
        if self.shows(record.levelno):
            prefix, style = _LOOKS.get(record.levelno, ("", None))
            messages.print(prefix + record.getMessage(), style=style)


logger, _handler = logging.getLogger("robustc"), _DefaultHandler()
logger.addHandler(_handler)
logger.setLevel(logger.level or logging.INFO)  # the caller may have chosen one already


def printable(text: str) -> str:
    """A class or file name must not be able to steer the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _without_controls(record: logging.LogRecord) -> bool:
    record.msg, record.args = "\n".join(map(printable, record.getMessage().split("\n"))), ()
    return True


logger.addFilter(_without_controls)


def say(text: str) -> None:
    logger.info(text, stacklevel=2)


def warn(text: str) -> None:
    logger.warning(text, stacklevel=2)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 5400:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 3 * 86400 else f"{seconds / 86400:.0f} days"


def eps_text(norm: str, eps: float) -> str:
    """As people write it: 8/255 or 0.5/255 where that is what it is."""
    eighths = eps * 255 * 8
    in_levels = norm_of(norm).per_pixel and 0 < eps < 1 and abs(eighths - round(eighths)) < 1e-6
    return f"{round(eighths) / 8:g}/255" if in_levels and abs(round(eps, 4) - eps) > 1e-12 else f"{eps:.4g}"


def budget(norm: str, eps: float) -> str:
    return f"{norm_of(norm).title} {eps_text(norm, eps)}"


def percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.1f}%"


def compact(count: float) -> str:
    scale, unit = next((pair for pair in ((1e9, " G"), (1e6, " M"), (1e3, " k")) if count >= pair[0]), (1, ""))
    return f"{count / scale:.3g}{unit}"


@contextmanager
def progress(label: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """A bar with the time left or, away from a terminal, a line a minute. Call the result with the work just done."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    started = logged = time.monotonic()
    finished = done
    drawn = _draws()
    bar = Progress(*columns, console=messages, transient=True, refresh_per_second=2, speed_estimate_period=600)
    task = bar.add_task(label, total=total, completed=done)

    def advance(amount: int) -> None:
        nonlocal finished, logged
        finished += amount
        bar.advance(task, amount)
        now = time.monotonic()
        if not drawn and now - logged > LOG_SECONDS and done < finished < total:
            logged = now
            left = (now - started) / (finished - done) * (total - finished)
            say(f"{label}: {finished / total:.0%}, about {duration(left)} left")

    if drawn:
        with bar:
            yield advance
    else:
        yield advance


@contextmanager
def working(label: str) -> Iterator[None]:
    """For a wait of unknown length: on a terminal, a spinner."""
    with messages.status(Text(label), refresh_per_second=2) if _draws() else nullcontext():
        yield


def _draws() -> bool:
    return messages.is_terminal and logger.isEnabledFor(logging.INFO) and _handler.shows(logging.INFO)
