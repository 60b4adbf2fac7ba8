"""All that knows what earlier releases stored. Each function brings one kind of document up to date as it is read.

The data loader also keeps its first rules for splitting a folder, since a run that began with them must keep them.
"""

from typing import Any

from robustc.accuracy import interval, share

Keys = dict[str, Any]


def recipe(keys: Keys) -> Keys:
    """A run's own. One from before `data.light` was trained without it."""
    return keys | {"data": {"light": False} | keys["data"]} if isinstance(keys.get("data"), dict) else keys


def export_metadata(keys: dict[str, str]) -> dict[str, str]:
    return {"fit": "crop", "white_level": "null", "colour_profiles": "false"} | keys


def report(keys: Keys) -> Keys:
    try:
        return _without_copies(_with_trivial(keys))
    except (LookupError, TypeError, ValueError, ZeroDivisionError):
        return keys  # it is damaged, and reading it will say where


def _with_trivial(keys: Keys) -> Keys:
    if "trivial" in keys:
        return keys
    return keys | {"trivial": share(max(row["images"] for row in keys["diagnostics"]["per_class"]), keys["images"])}


def _without_copies(keys: Keys) -> Keys:
    """The headline once counted copies of training images."""
    keys = dict(keys)
    if not (fair := keys.pop("without_duplicates", None)):
        return keys
    note = "The figures for each attack and class count copies of training images. Evaluate again to leave them out."
    return (
        keys
        | fair
        | {
            "clean_interval": interval(round(fair["clean"] * fair["images"] / 100), fair["images"]),
            "with_duplicates": {key: keys[key] for key in ("images", "clean", "robust")},
            "warnings": [*keys["warnings"], note],
        }
    )
