"""All that knows what earlier releases stored. Each function brings one kind of document up to date as it is read.

`data/migrate.py` does the same for images.
"""

from typing import Any

from robustc.accuracy import interval, share

Keys = dict[str, Any]
# No longer shipped, but a stored recipe may extend one, or name it as its teacher's.
RETIRED_RECIPES = {
    "best_cifar10": "{extends: papers/starship, method: {name: gacd}, train: {average: ema}}",
    "teachers/resnet34": "{extends: teachers/resnet18, student: {arch: resnet34}}",
    "teachers/deits_atprm": "{extends: teachers/vitb_atprm, student: {arch: timm/deit_small_patch16_224}}",
    "finetune": """
        data: {source: YOUR_PHOTOS, image_size: 224, balance: true, val_size: 32}
        threat: {norm: linf, eps: 4/255}
        teacher: {recipe: teachers/finetune, set: {student: {input_size: 112}}}
        student: {arch: resnet18, weights: timm, input_size: 112}
        method: {name: starship}
        attack: {name: pgd, steps: 2, warmup: 0.3}
        train: {epochs: 16, batch_size: 16, optimizer: adamw, lr: auto, head_lr: 5e-3, weight_decay: 0.05,
                schedule: cosine, warmup: 0.1, clip_grad_norm: 1, keep: last}
        evaluate: {suite: quick, limit: 200}
    """,
}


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
