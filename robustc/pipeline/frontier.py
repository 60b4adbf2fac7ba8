"""`robustc frontier`: a student for each budget, each going on from the one before."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from robustc.attacks.threat import threat_for
from robustc.console import budget, eps_text, say
from robustc.data.batches import gather
from robustc.data.gallery import load_gallery
from robustc.evaluation.diagnostics import worst_found
from robustc.evaluation.pictures import picture
from robustc.evaluation.suite import measuring
from robustc.hardware import own_randomness, pick_device, reseed
from robustc.models.formats.run import open_student
from robustc.pipeline.choices import EPOCHS, MINUTES, STEPS, with_values
from robustc.pipeline.intake import announce_choices, choices_for
from robustc.pipeline.job import Job
from robustc.pipeline.plan import student_stage
from robustc.pipeline.run import distill
from robustc.recipe.load import LoadedRecipe
from robustc.recipe.overrides import apply_overrides
from robustc.recipe.schema import OWN_WEIGHTS, TIMM_WEIGHTS
from robustc.report.frontier import write_frontier
from robustc.runs import Run

# In whole runs. With each student's evaluation, it all takes under twice as long as one.
_TRAINING_IN_ALL, _MOST_FOR_ONE = 1.6, 0.5
_LENGTH = (EPOCHS, MINUTES, STEPS)


def train_frontier(loaded: LoadedRecipe, budgets: list[float], folder: Path) -> dict[str, Any]:
    """Those that are finished are not trained again."""
    norm = loaded.recipe.threat.norm
    runs = [Run(folder / f"eps-{eps_text(norm, eps).replace('/', '-')}") for eps in budgets]
    begun = {key: choice for key, choice in choices_for(loaded.recipe, runs).items() if key not in _LENGTH}
    with own_randomness(pick_device("cpu")):
        whole = student_stage(loaded, earlier=begun).job
    announce_choices(whole.chosen)
    shared = _shared_keys(loaded, whole, min(_TRAINING_IN_ALL / len(budgets), _MOST_FOR_ONE))
    for number, (eps, run) in enumerate(zip(budgets, runs, strict=True)):
        say(f"\nStudent {number + 1} of {len(runs)}: {budget(norm, eps)}")
        own: dict[str, Any] = {"threat.eps": eps}
        if (step := loaded.recipe.attack.step_size) and loaded.recipe.threat.eps:
            own["attack.step_size"] = step * eps / loaded.recipe.threat.eps or None
        if number:
            own["student.weights"] = str(runs[number - 1].path)
        elif not eps and loaded.recipe.student.weights == OWN_WEIGHTS:
            own["student.weights"] = TIMM_WEIGHTS  # a robust start has paid some of the price that is to be shown
        if number and budgets[number - 1]:  # it is used to attacks already
            own["attack.warmup"] = 0.0
        recipe = with_values(loaded.recipe, shared | own).model_copy(update={"natural_twin": False})
        distill(replace(loaded, recipe=recipe), run.path, resume=True, dry_run=False)
    return write_frontier(runs, [*map(_attacked_photo, runs)], folder)


def _shared_keys(loaded: LoadedRecipe, whole: Job, share: float) -> dict[str, Any]:
    """What one whole run would choose, and each student's `share` of its length."""
    recipe, options = whole.recipe, whole.recipe.train
    keys: dict[str, Any] = {key: choice.value for key, choice in whole.chosen.items()}
    keys["data.mixup"] = whole.mixup
    if options.minutes:
        keys[MINUTES] = share * options.minutes
    else:
        keys[STEPS] = math.ceil(share * whole.images_seen / options.batch_size)
    if recipe.evaluate.suite == "none":
        keys["evaluate.suite"] = "quick"
    if recipe.teacher and loaded.teacher:  # it would otherwise take each student's budget, in that run's recipe.yaml
        keys["teacher.set"] = apply_overrides(recipe.teacher.set, [("threat.eps", loaded.teacher.recipe.threat.eps)])
    return keys


def _attacked_photo(run: Run) -> str:
    """The first test image, after an attack on this student with all of its budget."""
    manifest, cpu = run.manifest(), pick_device("cpu")
    x, labels, _ = gather(load_gallery(run), np.arange(1), cpu)
    with measuring(cpu):
        reseed(cpu, 0)
        student = open_student(run, cpu)
        return picture(worst_found(student, threat_for(manifest.threat.norm, manifest.threat.eps), x, labels)[0])
