"""The Exported files view: each file's answers on the student's pixels, and why any differ from the student's."""

import os
import statistics
import timeit
from pathlib import Path
from typing import Any

import numpy as np
import torch

from robustc.errors import RobustcError
from robustc_app.service import Demo, Outcome
from robustc_app.settings import Settings
from robustc_export.description import Description
from robustc_export.targets import exported_files

_TIMED_CALLS = 15
_BITS = {"int8": 8, "fp16": 16}
_CLOSE_CALL = 1  # in logits, between the student's two likeliest classes
_OLDER = "It was exported before the student had its present threshold for 'not sure'. Run: robustc export"


def exported(demo: Demo, pixels: np.ndarray, settings: Settings) -> list[dict[str, Any]]:
    """The student, then each file: on the clean pixels, and on those that were made to fool the student."""
    if not (files := exported_files(demo.run.export_folder)):
        return []
    students, rows = demo.outcome(demo.student, pixels, settings), []
    for file in (demo.run.weights_file, *files):
        name = "The student" if file == demo.run.weights_file else file.name
        try:
            with demo.turn(settings):
                rows.append({"name": name} | _ran(demo, file, students, settings))
        except RobustcError as error:
            rows.append({"name": name, "problem": str(error).replace(f"{file.parent}{os.sep}", "")})
    return rows


def _ran(demo: Demo, file: Path, students: Outcome, settings: Settings) -> dict[str, Any]:
    runtime, both = demo.runtime(file), np.ascontiguousarray(torch.cat([students.x, students.x_adv]).cpu().numpy())
    before, after = torch.tensor(runtime.logits(both))
    own = students._replace(before=before, after=after, threshold=runtime.description.threshold)
    times = timeit.repeat(lambda: runtime.logits(both[1:]), number=1, repeat=_TIMED_CALLS)
    current = demo.manifest.has_threshold(own.threshold)
    return demo.told(own, settings) | {
        "runtime": runtime.name,
        "latency_ms": 1000 * statistics.median(times),
        "problem": runtime.description.failed_gate or (None if current else _OLDER),
        "why_it_differs": _why_it_differs(demo, runtime.description, own, students),
    }


def _why_it_differs(demo: Demo, about: Description, own: Outcome, students: Outcome) -> str | None:
    on_the_original = int(own.before.argmax()) != int(students.before.argmax())
    if not on_the_original and int(own.after.argmax()) == int(students.after.argmax()):
        return None
    if about.metadata.get("weights_sha256") != demo.manifest.weights_sha256:
        return "It was exported from other weights than the student now has. Run: robustc export"
    first, second = (students.before if on_the_original else students.after).topk(2).values.tolist()
    close, bits = first - second < _CLOSE_CALL, _BITS.get(about.precision)
    if not (close or bits):
        return "It should give the student's answer, so it may be damaged. Run: robustc export"
    why = f"It computes with {bits}-bit numbers" if bits else "It rounds a little differently"
    why += ", which tips a close call like this one." if close else ", so it is only nearly the same model."
    if on_the_original:
        return f"{why} The report's table of exported files says how much accuracy that costs."
    return f"{why} These pixels were made for the student, and an attack on the file itself may do more."
