"""Taking the steps until this command's time is up, and keeping what each found.

Much of a step's time goes on starting up and launching small kernels, so those that are not timed share the GPU.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from campaign import archive
from campaign.plan import Step
from campaign.state import Record, State

_AT_ONCE = min(max((os.cpu_count() or 1) // 2, 1), 5)
_FEWEST_SECONDS = 30  # a step that resumes still has to start up
_GRACE_SECONDS, _PATIENCE = 20, 10  # the second, as a multiple of the time that a step should take
_UNCAPTURED = "without a CUDA graph"  # from robustc's warning


class Running:
    """One step's command, in a process group of its own."""

    def __init__(self, step: Step, out: Path) -> None:
        self.step, self.folder, self.started = step, out / step.name, time.monotonic()
        self._log, self._printed = out / f"{step.name}.log", out / f"{step.name}.printed"
        if not step.resumes:
            shutil.rmtree(self.folder, ignore_errors=True)
        with self._log.open("w") as log, self._printed.open("w") as printed:
            self.process = subprocess.Popen(
                [sys.executable, *step.words], stdin=subprocess.DEVNULL, stdout=printed, stderr=log, process_group=0
            )

    @property
    def over(self) -> bool:
        return self.process.poll() is not None or time.monotonic() - self.started > _PATIENCE * self.step.seconds

    def record(self) -> Record:
        code, said, printed = self.process.poll(), self._log.read_text(errors="replace"), self._printed.read_text()
        record = Record(self.step.words, round(time.monotonic() - self.started, 1), None, printed[-20_000:])
        with suppress(ValueError):
            record.result = json.loads(printed)
        with suppress(FileNotFoundError):
            record.epochs = [json.loads(line) for line in (self.folder / "metrics.jsonl").read_text().splitlines()]
        if code is None:
            record.problem = "it took far too long"
        elif code:
            record.problem = f"exit code {code}: " + (said.strip() or printed.strip()).rpartition("\n")[2][:200]
        elif _UNCAPTURED in said:
            record.problem = f"it ran {_UNCAPTURED}"
        return record


def end(steps: Sequence[Running]) -> None:
    for each in steps:
        each.process.send_signal(signal.SIGINT)  # training saves first
    for each in steps:
        with suppress(subprocess.TimeoutExpired):
            each.process.wait(_GRACE_SECONDS)
        with suppress(ProcessLookupError):  # the benchmark's workers would keep the GPU
            os.killpg(each.process.pid, signal.SIGKILL)


def chosen(steps: Sequence[Step], only: Sequence[str]) -> list[Step]:
    """With `only`, those steps and what they need."""
    names = set(only) or {step.name for step in steps if step.by_default}
    for step in reversed(steps):
        if step.name in names:
            names.update(step.needs)
    return [step for step in steps if step.name in names]


def carry_on(steps: Sequence[Step], state: State, out: Path, seconds: float, folder: Path) -> list[Step]:
    """Returns the steps that a later command could still take. `folder` takes the archive."""
    deadline, running, began = time.monotonic() + seconds, list[Running](), False
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it, as would its steps
    try:
        while (left := deadline - time.monotonic()) > 0:
            for each in [each for each in running if each.over]:
                state.records[each.step.name] = record = each.record()
                running.remove(each)
                end([each])
                print(f"{each.step.name:20} {summary(record)}", flush=True)
                _keep(state, out, folder)
            busy = [each.step for each in running]
            ready = [step for step in _open(steps, state) if step not in busy and all(map(state.passed, step.needs))]
            ready = [step for step in ready if not began or left > (_FEWEST_SECONDS if step.resumes else step.seconds)]
            if not ready and not busy:
                break
            if ready and (not busy or (len(busy) < _AT_ONCE and not any(step.timed for step in (ready[0], *busy)))):
                running.append(Running(ready[0], out))
                began = True
            time.sleep(0.05)
    finally:
        end(running)
        _keep(state, out, folder)
    return _open(steps, state)


def _open(steps: Sequence[Step], state: State) -> list[Step]:
    """Those not yet taken, unless they need one that failed."""
    lost = {name for name, record in state.records.items() if record.problem}
    for step in steps:
        if lost.intersection(step.needs):
            lost.add(step.name)
    return [step for step in steps if step.name not in state.records and step.name not in lost]


def _keep(state: State, out: Path, folder: Path) -> None:
    state.save(out / archive.STATE)
    runs = [name for name, record in state.records.items() if record.epochs and not record.problem]
    # A ResNet-18 is 43 MiB, and only the teacher's is needed again.
    archive.write(folder, out, runs, without_weights=set(runs) - {"teacher", "starship"})


def summary(record: Record) -> str:
    result = record.result
    if record.problem:
        return f"FAILED: {record.problem}"
    if isinstance(result, str):
        return result.strip().rpartition("\n")[2]
    if "pyautoattack" in result:
        ours, theirs = (result[side]["robust"] for side in ("robustc", "pyautoattack"))
        return f"robust {ours}% by `{result['attack']}` and {theirs}% by pyautoattack, of {result['images']} images"
    if "files" in result:
        return "{runtime}: robust {robust}%, {latency_ms} ms".format(**result["files"][0])
    if "speedup" in result:
        rates = " -> ".join(f"{result[path]['images_per_second']:,.0f}" for path in ("plain", "tuned"))
        return f"{rates} images/s, {result['speedup']} times{', captured' * result['tuned']['captured']}"
    return "clean {clean}%, robust {robust}% ({suite} suite, {images} images)".format(**result)
