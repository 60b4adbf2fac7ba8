"""The `robustc` command. Known errors become a short message and an exit code."""

import errno
import functools
import io
import os
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

import robustc
from robustc import windows
from robustc.cli import bench, recipes
from robustc.console import logger, say
from robustc.crowding import give_way_when_crowded
from robustc.errors import Interrupted, RobustcError
from robustc.train.interrupts import stop_like_ctrl_c

INTERRUPTED = 130


def _plainly(parameters: list[Any]) -> list[Any]:
    """For the help, where Typer would show Python's types, like <bool> and <list[str]>."""
    for each in parameters:
        if each.param_type_name == "argument" or each.is_flag:
            each.display_type_rich = lambda ctx: None
        else:
            each.metavar = each.metavar or each.name.rpartition("_")[2].upper()
    return parameters


class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _plainly(super().get_params(ctx))


class _Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _plainly(super().get_params(ctx))


app = typer.Typer(cls=_Group, no_args_is_help=True, pretty_exceptions_enable=False)


def explained(error: OSError) -> str:
    file = error.filename2 or error.filename  # of a rename, the user knows the target
    text = f"{error.strerror or error}{f': {file}' if file else ''}"
    again = "and repeat the command; training goes on with --resume."
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"{text}. Free some space {again}"
    if windows.HERE and isinstance(error, PermissionError):
        return f"{text}. Close any program that has it open, {again}"
    return text


def _reporting(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def run(*args: Any, **kwargs: Any) -> None:
        try:
            return command(*args, **kwargs)
        except RobustcError as error:
            text, code = str(error), error.exit_code
        except BrokenPipeError:
            raise
        except OSError as error:
            text, code = explained(error), 1
        except KeyboardInterrupt as stop:
            say(f"To go on, {stop.cure}\nInterrupted." if isinstance(stop, Interrupted) else "Interrupted.")
            raise typer.Exit(INTERRUPTED) from None
        logger.error(text)
        raise typer.Exit(code)

    return run


def _group(name: str, text: str, commands: dict[str, Callable[..., None]]) -> None:
    group = typer.Typer(cls=_Group, no_args_is_help=True, help=text)
    for verb, command in commands.items():
        group.command(verb, cls=_Command)(_reporting(command))
    app.add_typer(group, name=name)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"robustc {robustc.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print it.")
    ] = False,
) -> None:
    """Distil a large teacher into a small adversarially robust student. Start with: robustc distill quickstart"""


_ON_ONE_RUN = "data", "distill", "evaluate", "export", "predict", "demo"
for _name in (*_ON_ONE_RUN, "compare", "frontier", "sweep", "weights", "doctor"):  # each has a file of its name
    app.command(cls=_Command)(_reporting(getattr(import_module(f"robustc.cli.{_name}"), _name)))
_group(
    "recipes",
    "List, show, copy and check recipes.",
    {"list": recipes.list_recipes, "show": recipes.show, "copy": recipes.copy, "check": recipes.check},
)
_group("bench", "Measure speed.", {"students": bench.students, "train": bench.train})


def main() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_DISABLE_SYMLINKS_WARNING", "1")  # on Windows it copies instead, which will do
    os.environ.setdefault("PYTORCH_ENABLE_MPS_FALLBACK", "1")  # what Apple's GPU lacks then runs on the CPU
    logger.propagate = False  # a library may put a handler of its own on the root
    stop_like_ctrl_c()
    give_way_when_crowded()
    # Windows would write to a file or a pipe in a code page that lacks most scripts.
    encoding = "utf-8" if windows.HERE and "PYTHONIOENCODING" not in os.environ else None
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=encoding, errors="backslashreplace")  # a name that the locale lacks
    app(prog_name="robustc")
