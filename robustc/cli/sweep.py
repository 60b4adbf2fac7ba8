from typing import Annotated

import typer

import robustc
from robustc.cli.compare import print_comparison
from robustc.cli.flags import Json, Sets
from robustc.report.terminal import print_json

_METHOD = "A name, or 'LABEL: KEY=VALUE ...'. Repeatable. Default: the recipe's own."


def sweep(
    recipe: Annotated[str, typer.Argument(help="A YAML file, or the name of a shipped recipe.")],
    methods: Annotated[list[str] | None, typer.Option("--method", metavar="NAME", help=_METHOD)] = None,
    seeds: Annotated[int, typer.Option(help="How many, counting up from the recipe's.")] = 1,
    sets: Sets = None,
    out: Annotated[str | None, typer.Option(metavar="DIR", help="Default: runs/NAME-sweep.")] = None,
    as_json: Json = False,
) -> None:
    """Train a recipe with several methods and seeds, skip what is finished, and compare the runs."""
    result = robustc.sweep(recipe, methods or (), seeds=seeds, overrides=sets, out=out)
    (print_json if as_json else print_comparison)(result)
