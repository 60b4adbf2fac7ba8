from typing import Annotated, Any

import typer

import robustc
from robustc.cli.flags import Json, Sets
from robustc.console import budget, percent, printable, warn
from robustc.report.terminal import TRIVIAL, print_json, print_table


def frontier(
    recipe: Annotated[str, typer.Argument(help="A YAML file, or the name of a shipped recipe.")],
    sets: Sets = None,
    budgets: Annotated[str | None, typer.Option(metavar="LIST", help="Default: 0,1/255,2/255,4/255.")] = None,
    out: Annotated[str | None, typer.Option(metavar="DIR", help="Default: runs/NAME-frontier.")] = None,
    as_json: Json = False,
) -> None:
    """Train a student for each budget, and show what each one costs in clean accuracy."""
    result = robustc.frontier(recipe, sets, out, budgets=budgets)
    (print_json if as_json else _print)(result)


def _print(result: dict[str, Any]) -> None:
    rows = [
        [
            *(row["run"], budget(row["norm"], row["eps"]), row["suite"], f"{row['images']:,}"),
            *(percent(row[key]) for key in ("clean", "robust", "trivial")),
        ]
        for row in result["students"]
    ]
    print_table(["Run", "Budget", "Suite", "Images", "Clean", "Robust", "Trivial"], rows, words=3)
    advice = f"Export {printable(result['recommended'])}. " if result["recommended"] else ""
    print(f"\n{TRIVIAL}\n{advice}{result['reason']}\nPage: {printable(result['page'])}")
    for warning in result["warnings"]:
        warn(warning)
