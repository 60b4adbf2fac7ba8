"""Windows' rules for open files, paths and command lines. Elsewhere they change nothing."""

import re
import shlex
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

HERE = sys.platform == "win32"

_PAUSES = (0.01, 0.05, 0.2, 0.5, 1, 2)  # in seconds
_LONGEST_PATH = 259
_RESERVED = re.compile(r'(con|prn|aux|nul|com\d|lpt\d)(\..*)?|.*[<>:"|?*\x00-\x1f].*|.*[^.][. ]+', re.IGNORECASE)


def patiently(change: Callable[[], object]) -> None:
    """An open file cannot be renamed, replaced or deleted, and virus scanners open each new one for a moment."""
    for pause in _PAUSES if HERE else ():
        with suppress(PermissionError):
            change()
            return
        time.sleep(pause)
    change()


def folder_problem(folder: Path, room: int) -> str | None:
    """Why files could not be written there, whose paths from it have up to `room` characters."""
    if not HERE:
        return None
    folder = folder.absolute()
    if name := next(filter(_RESERVED.fullmatch, folder.parts[1:]), None):
        return f"Windows does not allow the name '{name}'."
    if len(str(folder)) > (most := _LONGEST_PATH - room) and not _takes_long_paths():
        return f"{folder} has over {most} characters, too many unless Windows' long paths are turned on."
    return None


def _takes_long_paths() -> bool:
    if sys.platform == "win32":
        import winreg

        place = winreg.HKEY_LOCAL_MACHINE, r"SYSTEM\CurrentControlSet\Control\FileSystem"
        with suppress(OSError), winreg.OpenKey(*place) as key:
            return bool(winreg.QueryValueEx(key, "LongPathsEnabled")[0])
    return False


def command_line(words: Iterable[str]) -> str:
    """To be pasted into this system's shell. Of Windows' shells, cmd knows only double quotes."""
    return " ".join(map(_double_quoted, words)) if HERE else shlex.join(words)


def _double_quoted(word: str) -> str:
    if re.fullmatch(r"[\w+=:./-]+", word):
        return word
    # Backslashes are special only before a quote.
    return '"' + re.sub(r'(\\+)(?="|$)', r"\1\1", word).replace('"', r"\"") + '"'


def split_words(text: str) -> list[str]:
    """As a shell would, except that on Windows a backslash is part of a path."""
    words = shlex.shlex(text, posix=True)
    words.whitespace_split, words.commenters, words.escape = True, "", "" if HERE else "\\"
    return list(words)
