"""A job's images: which rules they are read by, what else its networks have seen, and what the user is told of them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from robustc.console import say, warn
from robustc.data.dataset import Dataset
from robustc.data.findings import about_test_images
from robustc.errors import some_of
from robustc.manifest import RULES, TODAY, Choice, Manifest, Rules
from robustc.pipeline.choices import AUTO_KEYS, Choices, value_of
from robustc.pipeline.identity import changed_keys, settings_of, stored_recipe
from robustc.recipe.schema import TEACHERS_CLASSES, Data, Recipe, is_published
from robustc.runs import Run, open_run


def rules_for(recipe: Recipe, continued: Sequence[Run]) -> Rules:
    """`continued` are the runs that this job may go on with. The likeliest of them decides."""
    if run := _likeliest(recipe, continued):
        return run.manifest().rules
    oldest = min((card.rules for card in parents(recipe) if card.data.source == recipe.data.source), default=TODAY)
    if recipe.data.group or is_published(recipe.data.source) or oldest.number == RULES:
        return TODAY
    say("The images are read and split as they were for the earlier run, so that its test images stay unseen.")
    return oldest


def choices_for(recipe: Recipe, continued: Sequence[Run]) -> dict[str, Choice]:
    """What the likeliest of them has for each key that may be `auto`. Another machine might choose otherwise."""
    if not (run := _likeliest(recipe, continued)):
        return {}
    stored = stored_recipe(run)
    values = {key: value_of(stored, key) for key in AUTO_KEYS} if stored else {}
    given = {key: Choice(value=value, reason="the run began so") for key, value in values.items() if value is not None}
    return given | run.manifest().chosen


def _likeliest(recipe: Recipe, runs: Sequence[Run]) -> Run | None:
    def unlikeness(run: Run) -> tuple[int, bool, bool]:
        stored, left = stored_recipe(run), {key for key in AUTO_KEYS if value_of(recipe, key) == "auto"}
        elsewhere = stored is not None and stored.data.source != recipe.data.source
        return len(changed_keys(run, settings_of(recipe)).keys() - left), elsewhere, run.finished

    return min((run for run in runs if run.started), key=unlikeness, default=None)


def parents(recipe: Recipe) -> list[Manifest]:
    """The runs that it starts from or learns from."""
    teacher = recipe.teacher
    folders = [Run(Path(each)) for each in (recipe.student.weights, teacher and teacher.weights) if each]
    runs = [run for run in folders if run.is_run] + ([open_run(teacher.run)] if teacher and teacher.run else [])
    return [run.manifest() for run in runs]


def announce_images(data: Dataset, options: Data) -> None:
    if options.source == TEACHERS_CLASSES:
        say(f"Images: {len(data.other or ()):,}. Accuracy is agreement with the teacher, on {len(data.val):,} more.")
        return
    each = np.bincount(data.train.labels, minlength=len(data.classes))
    classes = some_of([f"{name} ({count:,})" for name, count in zip(data.classes, each, strict=True)], 12)
    counts = ", ".join(f"{count:,} {part}" for part, count in data.counts(options).items())
    say(f"Images: {counts}. {len(data.classes):,} classes: {classes}.")
    for warning in data.warnings + about_test_images(data.test, data.classes):
        warn(warning)


def announce_choices(chosen: Choices) -> None:
    for key, choice in chosen.items():
        say(f"Chose {key}={str(choice.value).lower()}: {choice.reason}.")
