"""Choosing the run folder, and refusing one that the job would damage."""

import math
import os
import shutil

from robustc.errors import InputError, some_of
from robustc.files import replacing
from robustc.pipeline.identity import Identity, stored_recipe
from robustc.pipeline.training import Training
from robustc.recipe.locate import absolute
from robustc.runs import Run, next_free_run, numbered_runs
from robustc.train.checkpoint import newest_checkpoint

_LENGTH = {"train.epochs", "train.max_steps"}


def choose_run(name: str, identity: Identity, out: str | os.PathLike[str] | None, resume: bool) -> Run:
    """Nothing is written yet."""
    if out is not None:
        return Run(absolute(out))
    if resume and (earlier := numbered_runs(name)):
        return min(earlier, key=lambda run: (len(identity.differences(run)), run.finished))
    return next_free_run(name)


def check_same(run: Run, identity: Identity) -> None:
    if not run.started or not (differences := identity.differences(run)):
        return
    cure = "Resume with the same settings and files, or start a new run in another folder."
    if differences.keys() <= _LENGTH and run.finished:
        cure = f"To train it for longer, into a new folder, give --extend {run.path} in place of --resume and --out."
    raise InputError(f"{run.path} was started with another recipe: {some_of(list(differences.values()))}. {cure}")


def check_extends(student: Training, earlier: Run) -> None:
    """It may differ from the finished run only in being longer."""
    others = [text for key, text in student.identity.differences(earlier).items() if key not in _LENGTH]
    if others or (stored := stored_recipe(earlier)) is None:
        raise InputError(
            f"{earlier.path} cannot be extended, since {some_of(others) or 'it has no recipe.yaml'}. Change only "
            f"train.epochs or train.max_steps, or start from its weights with --set student.weights={earlier.path}."
        )
    if not newest_checkpoint(earlier).is_file() or not earlier.metrics():
        raise InputError(f"{earlier.path} has lost its checkpoint. Use --set student.weights={earlier.path} instead.")
    epochs, steps, now = len(earlier.metrics()), earlier.metrics()[-1]["step"], student.job.recipe.train
    cut_short = steps == stored.train.max_steps  # so its last epoch may have steps left
    if now.epoch_count < epochs + (not cut_short) or (now.max_steps or math.inf) <= steps:
        raise InputError(f"{earlier.path} has had {steps:,} steps already. Raise train.epochs or train.max_steps.")


def take_over_checkpoint(run: Run, earlier: Run) -> None:
    if not run.checkpoint_folder.exists() or not any(run.checkpoint_folder.glob("*.safetensors")):
        with replacing(newest_checkpoint(run)) as scratch:
            shutil.copyfile(newest_checkpoint(earlier), scratch)
