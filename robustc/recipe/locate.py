"""Finding recipes, and the files that they name."""

import os
import re
from importlib.resources import files
from pathlib import Path

from robustc.errors import InputError, near_match
from robustc.files import cache_folder, write_text
from robustc.migrate import RETIRED_RECIPES
from robustc.recipe.robust_weights import ROBUST, robust_weights
from robustc.recipe.schema import HUB, IMAGENET100_AT, NAMED_SOURCES, NAMED_WEIGHTS, TEACHERS_CLASSES, named_source

Location = str | os.PathLike[str]


def is_location(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def shipped_recipes() -> dict[str, Path]:
    root = Path(str(files("robustc_recipes")))
    paths = sorted(root.rglob("*.yaml"), key=lambda path: (len(path.parts), path))
    return {path.relative_to(root).with_suffix("").as_posix(): path for path in paths}


def absolute(path: str | os.PathLike[str]) -> Path:
    # Path.expanduser raises on a name such as `~draft`; this one leaves it alone.
    return Path(os.path.expanduser(path)).resolve()  # noqa: PTH111


def existing(path: Location) -> Path:
    if not absolute(path).exists():
        raise InputError(f"'{path}' was not found at {absolute(path)}. Check the path.")
    return absolute(path)


def recipe_file(path: Path) -> Path | None:
    return next((file for file in (path, Path(f"{path}.yaml"), Path(f"{path}.yml")) if file.is_file()), None)


def find_recipe(name: Location, in_a_recipe: bool = False) -> Path:
    """A file that exists wins over a shipped recipe of the same name."""
    shipped = shipped_recipes()
    short = Path(name).as_posix().removeprefix("recipes/").removesuffix(".yaml")
    found = recipe_file(absolute(name)) or shipped.get(short := short.lower().replace("-", "_"))
    if found is None and in_a_recipe and short in RETIRED_RECIPES:
        write_text(found := cache_folder("recipes") / f"{short}.yaml", RETIRED_RECIPES[short])
    if found is None:
        raise InputError(f"'{name}' is neither a recipe file nor a shipped recipe. {near_match(short, shipped)}")
    return found


def find_source(source: str | os.PathLike[str]) -> str:
    """The name of a built-in data set, or the absolute path of the user's."""
    text = os.fspath(source)
    if text in NAMED_SOURCES:
        return text
    prefix = IMAGENET100_AT if text.startswith(IMAGENET100_AT) else ""
    path = absolute(text.removeprefix(prefix))
    if path.exists():
        return f"{prefix}{path}"
    if name := named_source(text):
        return name
    names = ", ".join(NAMED_SOURCES[:-1])
    raise InputError(f"'{text}' was not found at {path}. Give a folder, a table, an .npz, or {names}.")


def find_test_source(own: str, given: Location | None) -> str:
    """For one of robustc's models, which names its `own`."""
    if given is None and own == TEACHERS_CLASSES:
        raise InputError("This run is a start for other runs, and has no test images. Give it as student.weights.")
    if given is None and not own:
        raise InputError("The file does not say where its test images are. Give them with --data.")
    try:
        return find_source(own if given is None else given)
    except InputError as error:
        raise InputError(f"{error} Say where the test images are with --data.") from None


def find_weights(location: str) -> str:
    """`timm`, `robustc`, `auto`, `robust:NAME`, `hf:OWNER/NAME[/FILE][@REVISION]`, or an absolute path."""
    if location in NAMED_WEIGHTS:
        return location
    if location.startswith(ROBUST):
        return ROBUST + robust_weights(location).name
    if location.startswith(HUB):
        name = location.removeprefix(HUB).strip()
        if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(/\w[\w.,=+ -]*)*(@[\w.-]+)?", name, re.ASCII):
            raise InputError(
                f"'{location[:80]}' names no hub model. Write it like hf:google/vit-base-patch16-224, "
                "or hf:OWNER/NAME/FILE, with any @REVISION last."
            )
        return HUB + name
    path = _keeping_its_name(Path(location))
    if not path.exists():
        raise InputError(
            f"'{location}' was not found at {path}. Give a file, a run folder, hf:OWNER/NAME, robust:NAME or timm."
        )
    return str(path)


def _keeping_its_name(path: Path) -> Path:
    """Absolute, but a link to a file is not followed: in the hub's cache it leads to a blob with no suffix."""
    return absolute(path.parent) / path.name if absolute(path).is_file() else absolute(path)


def anchored(value: str, folder: Path, is_recipe: bool) -> str:
    """Read a relative path in a recipe file: beside that file if it is there, else from the working directory."""
    if value in (*NAMED_SOURCES, *NAMED_WEIGHTS) or value.startswith(("~", HUB, ROBUST)) or not value.strip():
        return value
    if value.startswith(IMAGENET100_AT):
        return IMAGENET100_AT + anchored(value.removeprefix(IMAGENET100_AT), folder, is_recipe)
    places = [(folder / value).resolve(), absolute(value)]
    beside, here = (recipe_file(place) if is_recipe else place if place.exists() else None for place in places)
    if beside and here and beside != here:
        raise InputError(f"'{value}' could mean {beside} or {here}. Write the full path.")
    if beside and not is_recipe:
        return str(_keeping_its_name(folder / value))
    return str(beside or value)
