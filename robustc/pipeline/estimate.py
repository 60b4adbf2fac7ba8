"""How long a plan will take: each stage times a little of its real work, and scales it up."""

from typing import Any

from robustc.console import duration, say, warn
from robustc.hardware import describe, peak_memory
from robustc.pipeline.job import Job
from robustc.pipeline.stage import Estimate, Stage

_MACS_WORTH_TIMING = 3e14  # about an hour on two cores
_SLOW_SECONDS, _DAY = 4 * 3600, 24 * 3600


def estimate(job: Job, stages: list[Stage]) -> dict[str, Any]:
    rows = [_row(stage) for stage in stages]
    return {
        "device": job.execution.description,
        "classes": job.data.classes,
        "images": job.data.record(job.recipe.data).images,
        "chosen": {key: choice.model_dump() for key, choice in job.chosen.items()},
        "stages": rows,
        "estimated_seconds": sum(row["estimated_seconds"] for row in rows),
        "estimated_memory_bytes": peak_memory(job.execution.device),
        "recipe": job.recipe.model_dump(mode="json"),
    }


def announce_long_job(job: Job, stages: list[Stage]) -> None:
    """Say how long a big job will take before it starts. A small one is not held up to be timed."""
    pending = [stage for stage in stages if not stage.done()]
    if sum(stage.macs() for stage in pending) < _MACS_WORTH_TIMING:
        return
    seconds = sum(stage.estimate(quickly=True).seconds for stage in pending)
    say(f"Estimated from a few real steps on {describe(job.execution.device)}: {duration(seconds)} of training.")
    if seconds > _SLOW_SECONDS:
        smaller = "photos" if job.data.image_size > 64 else "cifar10_cpu"
        cure = f"stop with Ctrl-C and use a faster device, train.minutes, or the smaller recipe '{smaller}'."
        if seconds > _DAY:
            warn(f"This will take over a day. For a result much sooner, {cure}")
        else:
            say(f"For a result much sooner, {cure}")


def _row(stage: Stage) -> dict[str, Any]:
    done = stage.done()
    seconds, epochs, steps = Estimate(0) if done else stage.estimate(quickly=False)
    about = {"name": stage.name, "role": stage.role, "arch": stage.spec.arch, "method": stage.method}
    return about | {"cached": done, "epochs": epochs, "steps": steps, "estimated_seconds": round(seconds)}
