"""From a recipe's name and overrides to a checked recipe, the teacher's recipe included."""

import copy
import json
import os
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from robustc.console import say, warn
from robustc.errors import InputError, first_line, some_of
from robustc.files import read_text
from robustc.migrate import RETIRED_RECIPES
from robustc.norms import NORMS
from robustc.recipe.locate import absolute, anchored, existing, find_recipe, find_source, find_weights, shipped_recipes
from robustc.recipe.method_names import method_name, options_if_known
from robustc.recipe.method_options import ArdOptions, StarshipOptions
from robustc.recipe.overrides import PATH_KEYS, Change, Overrides, apply_overrides, read_overrides
from robustc.recipe.problems import explain
from robustc.recipe.schema import NO_SOURCE_YET, ONNX, TEACHERS_CLASSES, Data, Recipe, Shape
from robustc.recipe.text import check_size, parse_yaml
from robustc.recipe.values import parse_number

MAX_CHAIN = 8  # of teachers, and of recipes that extend one another
_FINE_TUNING = "teachers/finetune"
_INHERITED_TRAIN_KEYS = ("device", "tuned", "precision", "capture", "compile")

OnCpu = Callable[[str], bool]  # whether that `train.device` is a CPU here


@dataclass(frozen=True)
class LoadedRecipe:
    name: str
    recipe: Recipe
    teacher: "LoadedRecipe | None" = None  # set when the teacher is, or may have to be, trained


def load_recipe(
    name: str | os.PathLike[str] | Mapping[str, Any], overrides: Overrides | None = None, on_cpu: OnCpu | None = None
) -> LoadedRecipe:
    """Read and check a recipe, or a mapping of its keys. One InputError lists everything that is wrong with it.

    Given `on_cpu`, it is the recipe to train on this machine. That is called only if the recipe has `without_gpu`.
    """
    if isinstance(name, Mapping):
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "recipe.yaml")
            file.write_text(yaml.safe_dump(json.loads(json.dumps(dict(name), default=str))))
            return _checked(file, read_overrides(overrides), on_cpu, "that was given")
    return _checked(name, read_overrides(overrides), on_cpu)


def load_variant(name: str | os.PathLike[str], changes: list[Change], on_cpu: OnCpu | None = None) -> LoadedRecipe:
    """For a sweep: a teacher that nothing learns from is dropped, not refused."""
    keys = apply_overrides(_inherited_keys(find_recipe(name)), changes)
    taught = _learns_from_teacher(keys) or _labels_by_teacher(keys)
    return _checked(name, changes if taught else [*changes, ("teacher", None)], on_cpu)


def _checked(
    name: str | os.PathLike[str], changes: list[Change], on_cpu: OnCpu | None, shown: str | None = None
) -> LoadedRecipe:
    loaded, problems = _for_this_machine(find_recipe(name), changes, on_cpu)
    if loaded is None:
        count = "a problem" if len(problems) == 1 else f"{len(problems)} problems"
        raise InputError(f"The recipe {shown or name} has {count}:\n  " + some_of(problems, 20, "\n  "))
    if on_cpu and loaded.recipe.data.source == NO_SOURCE_YET:
        raise InputError("This recipe has no data yet. Say where your photos are: --set data.source=FOLDER")
    return loaded


def _for_this_machine(path: Path, changes: list[Change], on_cpu: OnCpu | None) -> tuple[LoadedRecipe | None, list[str]]:
    keys = apply_overrides(_inherited_keys(path), changes)
    if not (keys.get("without_gpu") and isinstance(keys["without_gpu"], dict)):
        return _load(_inherited_keys(path), path.stem, changes)
    asked = read_overrides(apply_overrides({}, changes).get("without_gpu"))
    smaller = apply_overrides(_inherited_keys(path, smaller=True), asked)
    if mistakes := _schema_problems(smaller) - _schema_problems(_inherited_keys(path)):
        return None, [f"under without_gpu, {text}" for text in sorted(mistakes)]
    if on_cpu is None:
        return _load(_inherited_keys(path), path.stem, changes)
    # The section is dropped, so that a run's own recipe.yaml means the same job on any machine.
    settled = [*changes, ("without_gpu", None)]
    full = _load(_inherited_keys(path), path.stem, settled)
    wrong_anywhere = full[0] is None and _load(smaller, path.stem, settled) == full  # on_cpu imports torch
    if wrong_anywhere or not on_cpu(_text_at(keys, "train", "device") or "auto"):
        return full
    loaded, problems = _load(smaller, path.stem, settled)
    if loaded:
        say("There is no GPU in use, so this is the recipe's smaller job. For the full one: --set without_gpu=null")
    elif full[0]:
        warn(f"The full job runs on the CPU, since these keys do not suit the one under without_gpu. {problems[0]}")
        return full
    return loaded, problems


def _schema_problems(keys: dict[str, Any]) -> set[str]:
    try:
        Recipe.model_validate(keys)
    except ValidationError as error:
        return set(explain(error, keys))
    return set()


def check_keys(keys: dict[str, Any]) -> Recipe:
    """Check keys that come from flags, not from a file."""
    try:
        return Recipe.model_validate(keys)
    except ValidationError as error:
        raise InputError("\n".join(explain(error, keys))) from None


def on_noise(student: dict[str, Any], image_size: int, method: str = "pgd_at", **train: Any) -> Recipe:
    """For timing a network, from flags."""
    data = {"source": "noise", "image_size": image_size}
    return check_keys({"data": data, "student": student, "method": {"name": method}, "train": train})


def load_data_keys(source: str, overrides: Overrides | None) -> Data:
    """A `data` section that comes from flags alone."""
    changes = [("data.source", find_source(source)), *read_overrides(overrides)]
    if others := [key for key, _ in changes if not key.startswith("data.")]:
        raise InputError(f"Only data keys apply here, like data.fit=pad. Remove {some_of(others)}.")
    keys = apply_overrides(_inherited_keys(shipped_recipes()["quickstart"]) | {"data": {}}, changes)
    if problems := _resolve_paths({"data": keys["data"]}):
        raise InputError("\n".join(problems))
    return check_keys(keys).data


def read_keys(path: Path) -> dict[str, Any]:
    check_size(path.stat().st_size, str(path))  # before it is read
    keys = parse_yaml(read_text(path), str(path))
    if not isinstance(keys, dict):
        raise InputError(f"{path} holds no 'key: value' lines. Start from: robustc recipes copy quickstart")
    return keys


def to_yaml(recipe: Recipe) -> str:
    """The recipe with every default written out."""
    return yaml.safe_dump(recipe.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def _load(
    written: dict[str, Any], name: str, changes: list[Change], depth: int = 0
) -> tuple[LoadedRecipe | None, list[str]]:
    keys = apply_overrides(written, changes)
    removed = written.get("teacher") is not None and keys.get("teacher") is None
    if removed and isinstance(instead := keys.get("without_teacher"), dict) and instead:
        keys = _without_teacher(apply_overrides(apply_overrides(written, read_overrides(instead)), changes))
    # A heading with nothing under it means the defaults.
    keys = {key: value for key, value in keys.items() if value is not None or key not in Recipe.model_fields}

    problems = _resolve_paths(keys) + _teacher_mismatch(keys)
    recipe = None
    try:
        recipe = Recipe.model_validate(keys)
        problems += _conflicts(recipe)
        if depth and recipe.train.minutes:
            problems.append("train.minutes: is only for the student, since teachers are shared. Give train.epochs.")
    except ValidationError as error:
        problems = explain(error, keys) + problems

    teacher, teacher_problems = _load_teacher(keys, recipe, depth)
    # What the teacher inherits would otherwise be reported twice.
    problems += [f"in the teacher's recipe, {text}" for text in teacher_problems if text not in problems]
    if problems or recipe is None:
        return None, problems
    return LoadedRecipe(name, recipe, teacher), []


def _without_teacher(keys: dict[str, Any]) -> dict[str, Any]:
    if _text_at(keys, "data", "unlabelled"):
        warn("With no teacher to label them, the images in data.unlabelled are not used.")
        keys["data"]["unlabelled"] = None
    return keys


def _inherited_keys(path: Path, depth: int = 0, smaller: bool = False) -> dict[str, Any]:
    """The file's keys, laid over those of the recipe that it `extends`.

    With `smaller`, each file's `without_gpu` is laid over its own keys, so those of a file that extends it still win.
    """
    keys, shipped = read_keys(path), shipped_recipes()
    is_shipped = path.resolve() in (file.resolve() for file in shipped.values())
    if not is_shipped:
        _anchor_paths(keys, path.parent)
    instead = read_overrides(keys["without_gpu"]) if smaller and isinstance(keys.get("without_gpu"), dict) else []
    if (name := keys.pop("extends", None)) is None:
        return apply_overrides(keys, instead) if instead else keys
    if not isinstance(name, str):
        raise InputError(f"{path}: 'extends' takes the name of one recipe, like 'extends: quickstart'.")
    if depth >= MAX_CHAIN:
        raise InputError(f"Recipes extend one another over {MAX_CHAIN} deep, or in a circle, at {path}.")
    if is_shipped and name in shipped:  # whatever lies in the working directory
        base = shipped[name]
    else:
        base = find_recipe(anchored(name, path.parent, is_recipe=True), in_a_recipe=True)
        if base.samefile(path):  # as when a quickstart.yaml extends the shipped quickstart
            base = shipped.get(name, base)
    # An empty heading changes nothing, but null removes these two.
    changes = {key: value for key, value in keys.items() if value is not None or key in ("teacher", "without_gpu")}
    return apply_overrides(apply_overrides(_inherited_keys(base, depth + 1, smaller), read_overrides(changes)), instead)


def _text_at(keys: dict[str, Any], section: str, key: str) -> str | None:
    value = keys[section].get(key) if isinstance(keys.get(section), dict) else None
    return value.strip() or None if isinstance(value, str) else None


def _anchor_paths(keys: dict[str, Any], folder: Path) -> None:
    for section, key in PATH_KEYS:
        if value := _text_at(keys, section, key):
            with suppress(OSError, ValueError):  # _resolve_paths reports a path that cannot be one
                keys[section][key] = anchored(value, folder, is_recipe=key == "recipe")
    if isinstance(teacher := keys.get("teacher"), dict) and isinstance(teacher.get("set"), dict):
        teacher["set"] = apply_overrides({}, read_overrides(teacher["set"]))  # dotted keys become nested ones
        _anchor_paths(teacher["set"], folder)
    if isinstance(smaller := keys.get("without_gpu"), dict):
        _anchor_paths(smaller, folder)


def _resolve_paths(keys: dict[str, Any]) -> list[str]:
    """Make every path absolute, so that the saved recipe means the same from any directory."""
    problems = []
    for section, key in PATH_KEYS:
        if value := _text_at(keys, section, key):
            try:
                keys[section][key] = _resolve(key, value)
            except InputError as error:
                problems.append(f"{section}.{key}: {error}")
            except (OSError, ValueError) as error:
                problems.append(f"{section}.{key}: is not a usable path ({first_line(error)}).")
    return problems


def _resolve(key: str, value: str) -> str:
    if key == "source" and (value == NO_SOURCE_YET or (value == TEACHERS_CLASSES and not absolute(value).exists())):
        return value
    if key in ("source", "extra", "unlabelled"):
        return find_source(value)
    if key == "weights":
        return find_weights(value)
    if key == "recipe":
        if value in RETIRED_RECIPES and not absolute(value).exists():
            return value
        path = find_recipe(value, in_a_recipe=True)
        return next((name for name, shipped in shipped_recipes().items() if shipped.samefile(path)), str(path))
    return str(existing(value))


def _teacher_mismatch(keys: dict[str, Any]) -> list[str]:
    given = _text_at(keys, "method", "name")
    if options_if_known(given) is None or bool(learner := _learns_from_teacher(keys)) == ("teacher" in keys):
        return []
    if _labels_by_teacher(keys):
        return []
    if learner:
        return [
            f"teacher: {learner} learns from a teacher. Add 'teacher: {{recipe: NAME}}' or 'teacher: {{run: DIR}}'."
        ]
    return [f"teacher: {method_name(given)} trains without a teacher. Remove the section, or pass --set teacher=null."]


def _learns_from_teacher(keys: dict[str, Any]) -> str | None:
    """The method or option that does."""
    given = _text_at(keys, "method", "name")
    if (options := options_if_known(given)) and options.uses_teacher:
        return method_name(given)
    with suppress(ValueError, TypeError, KeyError):  # the schema reports a bad value
        return "train.igdm" if parse_number(keys["train"]["igdm"]) else None
    return None


def _labels_by_teacher(keys: dict[str, Any]) -> bool:
    """Any method can learn from images that a teacher has labelled."""
    teacher = keys.get("teacher")
    return isinstance(teacher, dict) and bool(teacher.get("views") or _text_at(keys, "data", "unlabelled"))


def _conflicts(recipe: Recipe) -> list[str]:
    """Between sections that are each valid."""
    problems, size = [], recipe.attack.step_size
    if recipe.teacher and recipe.teacher.set and not (recipe.teacher.recipe or _adaptation(recipe)):
        problems.append(
            "teacher: 'set' changes how a teacher trains. It goes with 'recipe', or adapt: finetune or harden."
        )
    if size is not None and size >= 1 and NORMS[recipe.threat.norm].per_pixel:
        problems.append(
            f"attack.step_size: pixels run from 0 to 1, so {size:g} is too long. Did you mean {size:g}/255?"
        )
    if recipe.data.unlabelled and recipe.method.uses_labels and not recipe.teacher:
        problems.append(f"data.unlabelled: {recipe.method.name} needs labels. Add a teacher to give them.")
    train, method = recipe.train, recipe.method
    uses_labels = method.uses_labels or (isinstance(method, StarshipOptions) and method.label_share)
    if train.label_smoothing and (not uses_labels or (isinstance(method, ArdOptions) and method.alpha == 1)):
        problems.append(f"train.label_smoothing: the loss of {method.name} has no labels to smooth. Remove it.")
    if train.igdm and not method.uses_attack:
        problems.append(f"train.igdm: needs attacked images, and {method.name} makes none. Remove it.")
    return problems


def _adaptation(recipe: Recipe | None) -> list[Change]:
    """What makes the fine-tuning recipe train this recipe's `teacher.arch`. Empty if that is not to be trained."""
    if recipe is None or (teacher := recipe.teacher) is None or teacher.arch in (None, ONNX):
        return []
    if teacher.adapt in ("none", "head") or (teacher.adapt == "auto" and not recipe.attacks_teacher):
        return []
    network = teacher.model_dump(mode="json", include={"arch", *Shape.model_fields})
    return [("student", network), *([("method.name", "natural"), ("train.epochs", 4)] * (teacher.adapt == "finetune"))]


def _load_teacher(keys: dict[str, Any], recipe: Recipe | None, depth: int) -> tuple[LoadedRecipe | None, list[str]]:
    adaptation = _adaptation(recipe)
    name = str(shipped_recipes()[_FINE_TUNING]) if adaptation else _text_at(keys, "teacher", "recipe")
    if name is None:
        return None, []
    if depth >= MAX_CHAIN:
        raise InputError(
            f"Teachers' recipes name one another over {MAX_CHAIN} deep, or in a circle, at {name}. "
            "End the chain with a method that needs no teacher."
        )
    try:
        path = find_recipe(name, in_a_recipe=True)
    except (InputError, OSError, ValueError):
        return None, []  # _resolve_paths has reported it
    inherited = {"data": keys.get("data"), "threat": keys.get("threat")}
    if _text_at(keys, "data", "unlabelled"):  # those are for the student alone
        inherited["data"] = keys["data"] | {"unlabelled": None}
    if isinstance(train := keys.get("train"), dict):
        inherited |= {f"train.{key}": train[key] for key in _INHERITED_TRAIN_KEYS if key in train}
    changes = keys["teacher"].get("set")
    written = apply_overrides(_inherited_keys(path), copy.deepcopy(list(inherited.items())))
    changes = adaptation + read_overrides(changes if isinstance(changes, dict) else None)
    return _load(written, path.stem, changes, depth + 1)
