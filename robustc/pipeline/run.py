"""`robustc distill`: plan the stages, claim the run folder, and run those that are not done.

Locks, status and who does what under torchrun are all here, so that no stage has to know of them.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from robustc.console import say
from robustc.errors import InputError, Interrupted
from robustc.hardware import cudnn_settings, own_randomness
from robustc.manifest import Choice, Rules
from robustc.pipeline.destination import check_extends, check_same, choose_run, take_over_checkpoint
from robustc.pipeline.estimate import announce_long_job, estimate
from robustc.pipeline.intake import announce_choices, announce_images, choices_for, rules_for
from robustc.pipeline.minutes import fitted_to_its_minutes
from robustc.pipeline.plan import stages, student_stage
from robustc.pipeline.stage import Stage
from robustc.pipeline.training import Training
from robustc.recipe.load import LoadedRecipe
from robustc.recipe.locate import absolute
from robustc.runs import Run, check_free, numbered_runs
from robustc.speed.allocator import keeping_freed_memory
from robustc.train.checkpoint import tidy_checkpoints
from robustc.train.distributed import ProcessGroup, joined
from robustc.train.execution import Execution

Location = str | os.PathLike[str]

_IMAGES_THAT_REPAY_AUTOTUNING = 10**6


def distill(
    loaded: LoadedRecipe,
    out: Location | None,
    resume: bool,
    dry_run: bool,
    earlier: Run | None = None,
    beside: Sequence[Run] = (),
) -> dict[str, Any]:
    """It extends any `earlier` run. A new run splits its images as the runs `beside` it did."""
    execution = Execution.choose(loaded.recipe.train)
    with (
        joined(execution.device) as group,
        own_randomness(execution.device),
        keeping_freed_memory(execution.tuned and execution.device.type == "cpu"),
        ExitStack() as held,
    ):
        own = [] if not resume else numbered_runs(loaded.name) if out is None else [Run(absolute(out))]
        continued = [earlier] if earlier else [run for run in own if run.started]
        number, classes = group.on_main(partial(rules_for, loaded.recipe, continued or beside))
        rules = Rules(number, tuple(classes))
        student = fitted_to_its_minutes(_agreed_student(loaded, rules, continued, group), group)
        long = student.job.images_seen >= _IMAGES_THAT_REPAY_AUTOTUNING
        held.enter_context(cudnn_settings(autotune=execution.tuned and long, tf32=True))
        if earlier:
            check_extends(student, earlier)
        run = Run(Path(group.on_main(lambda: str(choose_run(loaded.name, student.identity, out, resume).path))))

        def claim() -> None:
            check_free(run, resume)
            check_same(run, student.identity)
            if not dry_run:
                held.enter_context(run.locked())
                check_free(run, resume)  # another process may have come first

        group.on_main(claim)
        if group.is_main:
            announce_images(student.job.data, loaded.recipe.data)
            announce_choices(student.job.chosen)
        planned = stages(student, run, done=lambda stage: group.on_main(stage.done))
        if dry_run:
            return _summary(group, {"run": str(run.path), "status": "planned", **estimate(student.job, planned)})
        started, finished = group.on_main(lambda: (run.started, run.finished))
        if finished:
            say(f"{run.path} is already finished.")
        elif not started:
            announce_long_job(student.job, planned)
        try:
            group.on_main(student.begin_folder)  # so that a run stopped before its own training can be resumed
            if earlier and not finished:
                group.on_main(lambda: take_over_checkpoint(run, earlier))
            with _marking_how_it_ends(run, group):
                for stage in planned:
                    _carry_out(stage, run, group)
        except KeyboardInterrupt:
            raise Interrupted(str(run.path)) from None
    report = run.report() if group.is_main and run.report_file.exists() else {}
    manifest = run.manifest()
    ending = {"run": str(run.path), "status": "finished", "best_epoch": manifest.best_epoch}
    return _summary(group, {"warnings": manifest.warnings} | report | ending)


def _summary(group: ProcessGroup, result: dict[str, Any]) -> dict[str, Any]:
    return result if group.is_main else {"run": result["run"], "rank": group.rank}


def _agreed_student(loaded: LoadedRecipe, rules: Rules, continued: Sequence[Run], group: ProcessGroup) -> Training:
    """Rank 0 goes first, so that downloading, decoding and choosing happen once."""
    made = []

    def lead() -> tuple[str, dict[str, Any]]:
        made.append(student_stage(loaded, None, rules, choices_for(loaded.recipe, continued)))
        return made[0].identity.key, {name: choice.model_dump() for name, choice in made[0].job.chosen.items()}

    key, chosen = group.on_main(lead)
    chosen = {name: Choice(**choice) for name, choice in chosen.items()}
    student = made[0] if made else student_stage(loaded, None, rules, chosen)
    if group.any_rank(student.identity.key != key)[0]:
        raise InputError("The processes differ in recipe, data, weights or precision. Give every machine the same.")
    return student


def _carry_out(stage: Stage, run: Run, group: ProcessGroup) -> None:
    with ExitStack() as held:
        done = group.on_main(lambda: _claim(stage, run, held))
        if stage.folder != run.path:  # even if done: it may have been killed between its last two writes
            held.enter_context(_marking_how_it_ends(Run(stage.folder), group))
        if done:
            return
        held.callback(stage.release)
        group.on_main(stage.start)
        if stage.parallel:
            if group.any_rank(not all(each.folder.exists() for each in (stage, *stage.needs)))[0]:
                raise InputError("Not every machine sees the same files. Put --out and ROBUSTC_CACHE on a shared disk.")
            stage.run()
        else:
            group.on_main(stage.run)
        group.on_main(stage.save)


def _claim(stage: Stage, run: Run, held: ExitStack) -> bool:
    """Whether it is done. Other runs share the cache, so a stage there is locked first."""
    if stage.folder.is_relative_to(run.path):
        return stage.done()
    lock = FileLock(stage.folder / ".lock")
    try:
        held.enter_context(lock.acquire(timeout=0))
    except Timeout:
        say(f"Waiting for another process that is at work on the same {stage.role}.")
        held.enter_context(lock)
    if done := stage.done():
        say(f"{stage.role.capitalize()}: reusing {stage.folder}")
    return done


@contextmanager
def _marking_how_it_ends(run: Run, group: ProcessGroup) -> Iterator[None]:
    """A run that was finished stays so, whatever is added to it."""
    try:
        yield
    except BaseException as error:
        if group.is_main and run.started and not run.finished:
            run.update_manifest(status="interrupted" if isinstance(error, KeyboardInterrupt) else "failed")
        raise

    def finish() -> None:
        if run.started and not run.finished:
            run.update_manifest(status="finished", finished_at=datetime.now(UTC).isoformat())
            tidy_checkpoints(run)

    group.on_main(finish)
