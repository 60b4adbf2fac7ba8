"""`robustc sweep`: train whichever of its runs are not finished."""

from dataclasses import replace
from pathlib import Path

from robustc.console import say
from robustc.errors import InputError, RobustcError, some_of
from robustc.hardware import own_randomness, pick_device
from robustc.pipeline.destination import check_same
from robustc.pipeline.intake import choices_for, rules_for
from robustc.pipeline.plan import stages, student_stage, with_job
from robustc.pipeline.run import distill
from robustc.pipeline.training import Training
from robustc.recipe.load import LoadedRecipe
from robustc.runs import Run, check_free


def run_sweep(recipes: dict[str, LoadedRecipe], folder: Path) -> list[Path]:
    """A run that fails does not hold up the others."""
    runs = {name: Run(folder / name) for name in recipes}
    pending, failed = _pending(recipes, runs), []
    say(f"{len(recipes) - len(pending)} of {len(recipes)} runs are finished.")
    for number, name in enumerate(pending, 1):
        say(f"\nRun {number} of {len(pending)}: {name}")
        try:
            distill(recipes[name], runs[name].path, resume=True, dry_run=False, beside=list(runs.values()))
        except InputError:
            raise
        except RobustcError as error:
            say(f"{name} failed: {error}")
            failed.append(name)
    if failed:
        raise RobustcError(f"{some_of(failed)} failed; see above. For the others, run: robustc compare {folder}")
    return [run.path for run in runs.values()]


def _pending(recipes: dict[str, LoadedRecipe], runs: dict[str, Run]) -> list[str]:
    """The runs with work left. Whatever one of them would refuse is refused now, before any has started."""
    student: Training | None = None
    pending, last_chosen = set(), None
    for name, loaded in sorted(recipes.items()):  # a method's seeds come together, and share their networks
        run = runs[name]
        check_free(run, resume=True)
        chosen = choices_for(loaded.recipe, [run])
        if student and student.job.name == loaded.name and chosen == last_chosen:
            recipe = student.job.recipe.model_copy(update={"seed": loaded.recipe.seed})
            student = with_job(student, replace(student.job, recipe=recipe))
        else:
            data = student.job.data if student and student.job.recipe.data == loaded.recipe.data else None
            with own_randomness(pick_device("cpu")):
                student = student_stage(loaded, data, rules_for(loaded.recipe, list(runs.values())), chosen)
        last_chosen = chosen
        check_same(run, student.identity)
        if not (run.finished and all(stage.done() for stage in stages(student, run))):
            pending.add(name)
    return [name for name in recipes if name in pending]
