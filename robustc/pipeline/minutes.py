"""`train.minutes`: from the time that the user will wait to a number of steps, by timing real ones."""

import math

from robustc.console import working
from robustc.manifest import Choice
from robustc.pipeline.choices import EPOCHS, MINUTES, STEPS
from robustc.pipeline.plan import with_job
from robustc.pipeline.training import Training
from robustc.train.distributed import ProcessGroup

_SHARE_SPENT_TIMING, _MOST_SECONDS_TIMING = 0.03, 20


def fitted_to_its_minutes(student: Training, group: ProcessGroup) -> Training:
    options = student.job.recipe.train
    if not options.minutes:
        return student
    seconds = 60 * options.minutes
    with working("Timing a few steps"):
        pace = student.pace(min(_SHARE_SPENT_TIMING * seconds, _MOST_SECONDS_TIMING))
    per_step = group.on_main(lambda: pace.step + pace.validation / pace.steps_per_epoch)
    # A last epoch that is cut short is validated all the same.
    steps = group.on_main(lambda: max(int((seconds - pace.validation / 2) / per_step), 1))
    steps = min(steps, options.max_steps or steps)
    chosen = {
        MINUTES: Choice(value=options.minutes, reason=f"a step takes {per_step:.3g} s here"),
        EPOCHS: Choice(value=math.ceil(steps / pace.steps_per_epoch), reason="that many hold the steps"),
        STEPS: Choice(value=steps, reason=f"that many fit into {options.minutes:g} min"),
    }
    return with_job(student, student.job.with_choices(chosen))
