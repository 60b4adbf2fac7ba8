"""Errors meant for users. Each message says what is wrong and how to put it right."""

import difflib
from collections.abc import Iterable, Sequence


class RobustcError(Exception):
    """The job failed."""

    exit_code = 1


class InputError(RobustcError):
    """The input was refused before any work was done on it."""

    exit_code = 2


class Interrupted(KeyboardInterrupt):
    """Training was stopped, and can be resumed in the folder `run`."""

    def __init__(self, run: str) -> None:
        super().__init__(run)
        self.run, self.cure = run, "repeat the command."


def near_match(word: str, known: Iterable[str]) -> str:
    """The cure for an unknown word: the closest known one or, failing that, some of them."""
    choices = list(known)
    close = difflib.get_close_matches(word.lower(), choices, n=1)
    shown = some_of(choices, len(choices) if len(choices) <= 30 else 8)
    return f"Did you mean '{close[0]}'?" if close else f"Choose from: {shown}."


def some_of(items: Sequence[object], most: int = 5, separator: str = ", ") -> str:
    """A list cut to a length that fits in a message."""
    shown = separator.join(str(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown}{separator}and {len(items) - most} more"


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:200]
