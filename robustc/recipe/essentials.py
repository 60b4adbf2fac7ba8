"""The part of a recipe that decides what is learned."""

from typing import Any

from robustc.recipe.schema import Recipe

# These say where things are or how they are run. Files are compared by content instead.
_INCIDENTAL_SECTIONS = ("description", "evaluate", "natural_twin", "teacher", "without_teacher", "without_gpu")
_INCIDENTAL_KEYS = {
    "data": ("source", "extra", "unlabelled", "image_column", "label_column"),
    "student": ("weights",),
    "train": ("device", "tuned", "precision", "capture", "compile", "micro_batch_size", "tensorboard"),
}
# Stored runs and cached teachers that predate these keys must still match a recipe that leaves them off.
_ADDED_LATER: dict[str, dict[str, Any]] = {
    "method": {"gram_centred": False, "clean_pass": True, "label_share": 0.0},
    "data": {"mixup": 0.0, "fit": "crop", "white_level": None, "group": None, "light": False},
    "train": {"epoch_steps": None, "lr_scale": 1.0, "anchor": 0.0, "minutes": None},
}
# Who the teacher is belongs to its own identity. How it is asked belongs to the student's.
_USUAL_ASKING = {"ask": "auto", "views": 0}


def as_run(stored: Recipe) -> Recipe:
    """A run's own recipe has no `auto` left in it, but for `data.light` in runs that predate that key."""
    light = stored.data.light is True
    return stored.model_copy(update={"data": stored.data.model_copy(update={"light": light})})


def essentials(keys: dict[str, Any]) -> dict[str, Any]:
    kept = {name: value for name, value in keys.items() if name not in _INCIDENTAL_SECTIONS}
    for section, incidental in _INCIDENTAL_KEYS.items():
        kept[section] = {key: value for key, value in kept[section].items() if key not in incidental}
    for section, off in _ADDED_LATER.items():
        kept[section] = {key: value for key, value in kept[section].items() if (key, value) not in off.items()}
    teacher = keys.get("teacher") or {}
    asking = {key: teacher[key] for key, usual in _USUAL_ASKING.items() if teacher.get(key, usual) != usual}
    return kept | ({"teacher": asking} if asking else {})
