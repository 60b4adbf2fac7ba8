"""Where a folder's splits are, as people and the usual data sites arrange them."""

from collections.abc import Sequence
from pathlib import Path

from robustc.data.sources.files import files_under, is_image, subfolders, visible
from robustc.data.sources.split_names import plain_split, role_of_spare, split_in
from robustc.errors import InputError, some_of

_TABLES_BESIDE_IMAGES = ("_classes.csv", "metadata.csv")  # Roboflow's and Hugging Face's


def split_folders(root: Path, classes: Sequence[str] = (), loosely: bool = True) -> dict[str, Path]:
    """Empty if the folder holds classes and no splits."""
    children = subfolders(root)
    loosely = loosely and not {child.name for child in children} <= set(classes)  # a model knows them as classes
    named = [(part, child) for child in children if (part := plain_split(child.name))]
    # A class may be called `train`: a split is told from it by the class folders inside.
    if not any(_holds_classes(child) for _, child in named):
        named = []
    if loosely:
        named += _loosely_named(children, {part for part, _ in named})
    folders: dict[str, Path] = {}
    for part, child in named:
        if folders.setdefault(part, child) != child:
            raise InputError(f"{root} has both {folders[part].name}/ and {child.name}/. Keep one.")
    if (spare := folders.pop("spare", None)) and (role := role_of_spare(folders)):
        folders[role] = spare
    if len(folders) == 1 and loosely:
        _check_is_no_class(next(iter(folders.values())), children)
    return {part: _without_double(folder) for part, folder in folders.items()}


def unwrapped(root: Path, classes: Sequence[str] = ()) -> Path:
    """Past any lone folder that unpacking an archive has put around the data. One of the `classes` is not that."""
    seen = set()
    while len(inner := subfolders(root)) == 1 and root.resolve() not in seen:
        if inner[0].name in classes or plain_split(inner[0].name) or not subfolders(inner[0]):
            break
        seen.add(root.resolve())
        root = inner[0]
    return root


def holds_images(folder: Path) -> bool:
    return any(map(is_image, files_under(folder)))


def table_in(folder: Path) -> Path | None:
    """One that gives the labels of a folder with no class folders."""
    tables = (folder / name for name in _TABLES_BESIDE_IMAGES if (folder / name).is_file())
    return None if subfolders(folder) else next(tables, None)


def _holds_classes(folder: Path) -> bool:
    return bool(subfolders(folder)) or table_in(folder) is not None


def _loosely_named(children: list[Path], taken: set[str]) -> list[tuple[str, Path]]:
    """`freight_train` and `test_tube` could be classes, so these must share a class folder with another split."""
    parts = {child: part for child in children if (part := split_in(child.name))}
    inside = {child: {each.name for each in subfolders(_without_double(child))} for child in parts}
    return [
        (part, child)
        for child, part in parts.items()
        if part not in taken and any(inside[child] & inside[other] for other in parts if other != child)
    ]


def _without_double(folder: Path) -> Path:
    """`seg_train/seg_train/`, as Kaggle unpacks it."""
    inner = subfolders(folder)
    return inner[0] if len(inner) == 1 and inner[0].name == folder.name and subfolders(inner[0]) else folder


def _check_is_no_class(split: Path, children: list[Path]) -> None:
    like_classes = [child.name for child in children if child != split and any(map(is_image, visible(child)))]
    if len([name for name in like_classes if not split_in(name)]) > 1:
        raise InputError(
            f"{split} could be a split or, like {some_of(like_classes)} beside it, a class. If it is a class, rename "
            f"it or move its images out of their subfolders. If it is the split, give {split} itself as the source."
        )
