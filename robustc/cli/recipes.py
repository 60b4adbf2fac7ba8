import os
from pathlib import Path
from typing import Annotated

import typer

from robustc.cli.flags import Json, Sets
from robustc.errors import InputError
from robustc.report.terminal import print_json, print_table
from robustc.windows import command_line

Name = Annotated[str, typer.Argument(metavar="RECIPE", help="A YAML file, or the name of a shipped recipe.")]


def list_recipes(as_json: Json = False) -> None:
    """The shipped recipes."""
    from robustc.recipe.load import read_keys
    from robustc.recipe.locate import shipped_recipes

    rows = [{"name": name, "description": read_keys(path)["description"]} for name, path in shipped_recipes().items()]
    if as_json:
        print_json(rows)
    else:
        print_table(["Recipe", "What it trains"], [list(row.values()) for row in rows], words=2)


def show(
    recipe: Name,
    sets: Sets = None,
    resolved: Annotated[bool, typer.Option("--resolved", help="Write out every default.")] = False,
    as_json: Json = False,
) -> None:
    """Print a recipe."""
    from robustc.recipe.load import load_recipe, to_yaml
    from robustc.recipe.locate import find_recipe

    if as_json:
        print_json(load_recipe(recipe, sets).recipe.model_dump(mode="json"))
    elif resolved or sets:
        print(to_yaml(load_recipe(recipe, sets).recipe), end="")
    else:
        typer.echo(find_recipe(recipe).read_bytes(), nl=False)


def copy(
    recipe: Name, destination: Annotated[str, typer.Argument(help="A new file, or a folder to put it in.")] = "."
) -> None:
    """Copy a recipe, to edit it."""
    from robustc.files import write_bytes
    from robustc.recipe.locate import find_recipe

    source, target = find_recipe(recipe), Path(destination).expanduser()
    if target.is_dir() or destination.endswith(("/", os.sep)):
        target /= source.name
    if target.exists():
        raise InputError(f"{target} already exists. Give another name.")
    write_bytes(target, source.read_bytes())
    print(f"Wrote {target}. Edit it, then run: {command_line(['robustc', 'distill', str(target)])}")


def check(recipe: Name, sets: Sets = None, as_json: Json = False) -> None:
    """Check a recipe, its teacher's recipe and the paths that they name."""
    from robustc.recipe.load import load_recipe

    checked = load_recipe(recipe, sets).recipe
    if as_json:
        print_json({"valid": True, "recipe": checked.model_dump(mode="json")})
    else:
        print(f"{recipe} is valid: {checked.student.arch} by {checked.method.name} on {checked.data.source}.")
