"""Windows' rules for files, kept on Linux.

The kernel says which files are open or mapped, so those that a native library holds count too.
"""

import builtins
import errno
import io
import os
import re
import sys
from contextlib import contextmanager, suppress
from pathlib import Path, PureWindowsPath

import pytest

from robustc import windows

_OPEN, _MAX_PATH = io.open, 259


def _mapped():
    with _OPEN("/proc/self/maps", "rb") as maps:
        return {os.fsdecode(line[line.find(b" /") + 1 : -1]) for line in maps if b" /" in line}


def _held():
    held = _mapped()
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            held.add(str(descriptor.readlink()))
    return held


def _whole(path, dir_fd=None):
    return os.path.realpath(Path("." if dir_fd is None else f"/proc/self/fd/{dir_fd}", os.fsdecode(path)))


def _check_name(path):
    if len(path) > _MAX_PATH:
        raise FileNotFoundError(errno.ENOENT, "The system cannot find the path specified", path)
    name = Path(path).name
    if re.search(r'[<>:"|?*\\]|[. ]$', name) or re.fullmatch("CON|PRN|AUX|NUL", PureWindowsPath(name).stem.upper()):
        raise OSError(errno.EINVAL, "The filename, directory name, or volume label syntax is incorrect", path)


def _check_free(path, held):
    # filelock has code of its own for Windows.
    if not path.endswith(".lock") and any(each == path or each.startswith(f"{path}/") for each in held):
        raise PermissionError(errno.EACCES, "The file is being used by another process", path)


def _moving(real):
    def move(source, target, **options):
        _check_name(_whole(target))
        if real.__name__ == "rename" and Path(target).exists():
            raise FileExistsError(errno.EEXIST, "Cannot create a file when that file already exists", target)
        for path in (source, target):
            _check_free(_whole(path), _held())
        return real(source, target, **options)

    return move


def _deleting(real):
    def delete(path, *, dir_fd=None):
        _check_free(_whole(path, dir_fd), _held())
        return real(path, dir_fd=dir_fd)

    return delete


def _open(file, mode="r", buffering=-1, encoding=None, errors=None, newline=None, *args, **options):
    if "r" not in mode and not isinstance(file, int):
        _check_name(_whole(file))
        _check_free(_whole(file), _mapped())
    if "b" not in mode:
        encoding = "cp1252" if encoding in (None, "locale") else encoding
        newline = "\r\n" if newline is None and "r" not in mode else newline
    return _OPEN(file, mode, buffering, encoding, errors, newline, *args, **options)


def _no_links(*_, **__):
    raise OSError(errno.EPERM, "A required privilege is not held by the client")


@contextmanager
def windows_rules():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(windows, "HERE", True)
        if sys.platform == "linux":
            mkdir = os.mkdir
            patch.setattr(os, "mkdir", lambda path, *a, **k: _check_name(_whole(path)) or mkdir(path, *a, **k))
            for name, rule in dict(replace=_moving, rename=_moving, unlink=_deleting, remove=_deleting).items():  # noqa: C408
                patch.setattr(os, name, rule(getattr(os, name)))
            patch.setattr(os, "symlink", _no_links)
            patch.setattr(io, "text_encoding", lambda encoding, *_: encoding or "locale")
            for module in (io, builtins):
                patch.setattr(module, "open", _open)
        yield
