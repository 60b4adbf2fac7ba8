"""The part of a recipe that decides what is learned."""

from typing import Any

# These say where things are or how they are run. Files are compared by content instead.
_INCIDENTAL_SECTIONS = ("description", "evaluate", "natural_twin", "teacher", "without_teacher", "without_gpu")
_INCIDENTAL_KEYS = {
    "data": ("source", "extra", "unlabelled", "strangers", "image_column", "label_column"),
    "student": ("weights",),
    "train": ("device", "tuned", "precision", "capture", "compile", "micro_batch_size", "tensorboard"),
}


def essentials(keys: dict[str, Any]) -> dict[str, Any]:
    kept = {name: value for name, value in keys.items() if name not in _INCIDENTAL_SECTIONS}
    for section, incidental in _INCIDENTAL_KEYS.items():
        kept[section] = {key: value for key, value in kept[section].items() if key not in incidental}
    # Who the teacher is belongs to its own identity. How it is asked belongs to the student's.
    teacher = keys.get("teacher") or {}
    return kept | {"teacher": {"ask": teacher.get("ask", "auto"), "views": teacher.get("views", 0)}}
