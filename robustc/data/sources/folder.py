"""Listing an image folder: `<class>/`, or `train/<class>/` with optional `val/` and `test/`."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

import numpy as np

from robustc.data.listing import Source, Split
from robustc.data.sources.files import images_under, is_image, subfolders, visible
from robustc.data.sources.labels import means_unlabelled
from robustc.data.sources.layout import holds_images, split_folders, table_in, unwrapped
from robustc.data.sources.table import read_table
from robustc.errors import InputError, some_of
from robustc.recipe.schema import Data

Listed = dict[str, list[Path]]  # each class's files


def read_folder(root: Path, options: Data, expected: Sequence[str]) -> Source:
    """The splits hold paths; nothing is decoded yet. `expected` are a model's classes."""
    root, warnings = unwrapped(root, expected), list[str]()
    if table := table_in(root):
        return read_table(table, options, expected)
    folders = split_folders(root, expected) or {"train": root}
    listed = {part: _classes_in(folder, options, expected, warnings) for part, folder in folders.items()}
    inner = {name: name.rpartition("/")[2] for files in listed.values() for name in files}
    if options.class_level and len(set(inner.values())) == len(inner) and not any("/" in name for name in expected):
        listed = {part: {inner[name]: each for name, each in files.items()} for part, files in listed.items()}
    waiting = {part: _unlabelled(files, folders[part], expected, warnings) for part, files in listed.items()}
    listed = {part: files for part, files in listed.items() if files}  # a competition's test/ has no labels
    if not listed or ("train" in folders and "train" not in listed):
        raise _no_classes(folders.get("train") or next(iter(folders.values())), root)
    if root not in folders.values():
        used = {folders[part].relative_to(root).parts[0] for part in folders}
        if unused := [f"{each.name}/" for each in subfolders(root) if each.name not in used and holds_images(each)]:
            warnings.append(f"{root}: left out {some_of(unused)}, beside the splits. Move any images into a split.")
    if len(listed.get("train", ())) == 1 and (folders["train"] / "labels.json").is_file():
        raise InputError(f"{root} has its labels in labels.json. Export them as CSV, or as class folders.")
    if options.class_level is None and (
        nested := _nested(folders.get("train", root), list(listed.get("train", ())), root)
    ):
        warnings.append(nested)
    classes = sorted(listed.get("train") or {name for files in listed.values() for name in files})
    splits = {part: _split(files).relabel(list(files), classes, str(folders[part])) for part, files in listed.items()}
    names = {part: folder.name for part, folder in folders.items() if folder != root}
    train, val, test = (splits.get(part) for part in ("train", "val", "test"))
    return Source(classes, train, val, test, True, warnings, waiting.get("train"), names)


def read_imagenet100(root: Path) -> Source:
    """The 100 classes of Tian et al. ("Contrastive Multiview Coding", 2020), from a copy of ImageNet."""
    classes = sorted((resources.files("robustc.data") / "imagenet100.txt").read_text("ascii").split())
    splits = []
    for folder in (root / "train", root / "val"):
        listed = {name: images_under(folder / name) for name in classes if (folder / name).is_dir()}
        if missing := [name for name in classes if not listed.get(name)]:
            raise InputError(
                f"{folder} lacks the class folders {some_of(missing, 3)}. Set data.source=imagenet100:FOLDER, "
                "where FOLDER is your copy of ImageNet, sorted into train/n01440764/, val/n01440764/ and so on."
            )
        splits.append(_split(listed))
    return Source(classes, splits[0], splits[1], None)


def _classes_in(folder: Path, options: Data, expected: Sequence[str], warnings: list[str]) -> Listed:
    if table := table_in(folder):
        source = read_table(table, options.model_copy(update={"group": None}), expected)
        warnings += source.warnings
        whole = Split.joined([*source.splits.values()])
        labelled = {name: list(whole.images[whole.labels == label]) for label, name in enumerate(source.classes)}
        return labelled | ({"no_label": list(source.unlabelled.images)} if source.unlabelled else {})
    children, empty, by_path = subfolders(folder), [], defaultdict[tuple[str, ...], list[Path]](list)
    for child in children:
        if not (images := images_under(child, warnings.append)):
            empty.append(f"{child.name}/")
        for image in images:
            by_path[image.parts[len(folder.parts) : -1][: options.class_level or 1]].append(image)
    classes: Listed = {}
    for path, images in by_path.items():
        # An old archive leaves names that are not UTF-8, and macOS and Linux spell accents differently.
        name = os.fsencode("/".join(path)).decode(errors="backslashreplace")
        classes.setdefault(unicodedata.normalize("NFC", name), []).extend(images)
    if empty:
        warnings.append(f"{folder}: left out {some_of(empty)}, with no images inside.")
    if loose := [child.name for child in visible(folder) if is_image(child) and child not in children]:
        warnings.append(f"{folder}: left out {some_of(loose, 3)}, which are in no class folder.")
    return classes


def _unlabelled(classes: Listed, folder: Path, expected: Sequence[str], warnings: list[str]) -> Split | None:
    """They are taken out of the `classes`."""
    found = {name: classes.pop(name) for name in list(classes) if means_unlabelled(name, expected)}
    warnings += [f"{folder}: {len(it):,} images have no label, so {name} is no class." for name, it in found.items()]
    return _split({"": [file for files in found.values() for file in files]}) if found else None


def _nested(folder: Path, classes: list[str], root: Path) -> str | None:
    inner = {child: [each.name for each in subfolders(child)] for child in subfolders(folder) if child.name in classes}
    divided = [child for child, names in inner.items() if len(names) > 1]
    if not divided or 4 * len(divided) < len(classes):
        return None
    example = f"{divided[0].name}/ holds the folders {some_of(inner[divided[0]])}"
    alike = folder == root and len({tuple(names) for names in inner.values()}) == 1
    cure = "name the outer folders train, val and test, or set" if alike else "set"
    return (
        f"The classes are taken to be {some_of(classes)}, though {example}. If the inner folders are the classes, "
        f"{cure} data.class_level=2. If not, set it to 1."
    )


def _no_classes(folder: Path, root: Path) -> InputError:
    tables = [file for file in (*visible(root), *visible(folder)) if file.suffix.lower() in (".csv", ".tsv")]
    instead = f"{max(tables, key=lambda file: 'train' in file.name)} as the source" if tables else "a table of labels"
    example = folder / "cat" / "1.jpg"
    return InputError(f"{folder} has no class folders with images. Sort them like {example}, or give {instead}.")


def _split(classes: Listed) -> Split:
    paths = np.array([path for files in classes.values() for path in files], dtype=object)
    return Split(paths, np.repeat(np.arange(len(classes)), [len(files) for files in classes.values()]))
