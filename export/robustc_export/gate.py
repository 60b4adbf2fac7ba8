"""The gate: attack each file as the student was attacked, and fail it if it lost too much or misbehaves."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from robustc.accuracy import share
from robustc.attacks.search import Logits
from robustc.data.batches import gather
from robustc.data.listing import Split
from robustc.errors import InputError
from robustc.evaluation.diagnostics import worst_found
from robustc.evaluation.flags import Thresholds
from robustc.evaluation.request import Request
from robustc.evaluation.suite import figures, run_suite
from robustc.evaluation.trivial import no_better_than_guessing
from robustc.evaluation.verdict import verdict_on
from robustc.evaluation.worst_case import Evaluation
from robustc.hardware import reseed
from robustc.manifest import Manifest
from robustc.models.model import Model
from robustc.networks.onnx_network import NOT_REBUILT
from robustc.report.export_table import Accuracy, GateResult
from robustc.report.records import Verdict
from robustc_export.exported_file import exported_model
from robustc_export.runtime import NoDeviceError, Runtime
from robustc_export.targets.base import Target

_FP16_LARGEST = 65504
_BATCH_SIZES = (1, 3, 64)
_BATCH_TOLERANCE = 0.05  # of the logits' spread
_MOST_CHANGE_IN_ANSWERED, _IMAGES_BY_CHANCE = 5, 2  # points, and images that any rounding may move across the threshold


class _Watched:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self.description, self.name = runtime, runtime.description, runtime.name
        self.saw_non_finite = False

    def logits(self, pixels: np.ndarray) -> np.ndarray:
        logits = self._runtime.logits(pixels)
        self.saw_non_finite |= not np.isfinite(logits).all()
        return logits


@dataclass
class Gate:
    student: Model
    manifest: Manifest
    images: Split
    request: Request
    max_drop: float
    least: Thresholds = field(default_factory=Thresholds)
    unfair: list[str] = field(default_factory=list)  # about the images

    def __post_init__(self) -> None:
        self._reference = run_suite(self.student, self.images, self.request, "torch: ")
        self._verdict = verdict_on(self._reference, self.request, [], self.unfair)
        self.reference = self._accuracy(self._reference, self._verdict)
        self.reference.warnings += filter(None, [no_better_than_guessing(self._reference)])
        self._samples = self._sample_pixels()

    def judge(self, target: Target, path: Path, device: str) -> GateResult:
        """The file's figures all come from its own output."""
        try:
            runtime = target.open(path, device, shares_cores=True)
        except NoDeviceError:
            return GateResult(not_measured="There is no GPU to run it.")
        except InputError as error:
            return GateResult(passed=False, problems=[str(error).replace(str(path), "it").rstrip(".")])
        watched = _Watched(runtime)
        model = exported_model(watched, path, self.manifest, self.student.device, self.student)
        # Afresh, since the file must be watched for NaN as it answers.
        evaluation = run_suite(model, self.images, self.request, f"{path.name}: ", reuse=False)
        with torch.no_grad():
            own, students = (self._in_batches(each.logits) for each in (model, self.student))
        problems = [*self._losses(evaluation), *self._moved_threshold(evaluation), *self._batch_dependence(model, own)]
        if runtime.description.precision == "fp16":
            problems += self._overflow(model)
        if watched.saw_non_finite:
            problems.append("it gave NaN or infinity")
        accuracy = self._accuracy(evaluation, verdict_on(evaluation, self.request, []))
        problems += self.shortfalls(accuracy)
        return GateResult(
            **dict(accuracy),
            runtime=runtime.name,
            gradients=model.gradients_from,
            max_logit_error=float((own - students).abs().max()) if own.isfinite().all() else None,
            passed=not problems,
            problems=problems,
        )

    def shortfalls(self, of: Accuracy) -> list[str]:
        """The student's verdict stands for its files, whose rounding lets Square flip a few images by luck."""
        if of.clean is None or of.robust is None:
            return []
        return self.least.shortfalls(of.clean, of.robust, self._verdict)

    def _accuracy(self, evaluation: Evaluation, verdict: Verdict) -> Accuracy:
        measured = figures(evaluation, self.request).model_dump(include=set(Accuracy.model_fields))
        return Accuracy(**measured, answered=self._answered(evaluation), warnings=verdict.reasons)

    def _sample_pixels(self) -> Tensor:
        """Real, attacked, black and white images."""
        count = min(len(self.images), self.student.batch_size, 31)
        x, labels, _ = gather(self.images, torch.arange(count).numpy(), self.student.device)
        reseed(self.student.device, self.request.seed)
        attacked = worst_found(self.student, self.request.threat, x, labels)
        return torch.cat([x, attacked, torch.zeros_like(x[:1]), torch.ones_like(x[:1])])

    def _in_batches(self, model: Logits) -> Tensor:
        return torch.cat([model(part) for part in self._samples.split(self.student.batch_size)])

    def _losses(self, evaluation: Evaluation) -> list[str]:
        lost = {
            "clean": 100 * (int(self._reference.correct.sum()) - int(evaluation.correct.sum())) / len(self.images),
            "robust": 100 * (int(self._reference.robust.sum()) - int(evaluation.robust.sum())) / len(self.images),
        }
        return [
            f"it lost {points:.2f} points of {name} accuracy, over the limit of {self.max_drop:g}"
            for name, points in lost.items()
            if points > self.max_drop
        ]

    def _answered(self, evaluation: Evaluation) -> float | None:
        if self.manifest.abstention is None:
            return None
        return share((evaluation.sureness >= self.manifest.abstention.threshold).sum(), len(self.images))

    def _moved_threshold(self, evaluation: Evaluation) -> list[str]:
        own, students = self._answered(evaluation), self.reference.answered
        allowed = max(self.max_drop, _MOST_CHANGE_IN_ANSWERED, share(_IMAGES_BY_CHANCE, len(self.images)))
        if own is None or students is None or round(abs(own - students), 1) <= allowed:
            return []
        return [f"it is sure of {own:.1f}% of the images, and the student of {students:.1f}%"]

    def _batch_dependence(self, file: Model, own: Tensor) -> list[str]:
        for size in _BATCH_SIZES:
            rows = torch.arange(size, device=own.device) % len(own)
            if (file.logits(self._samples[rows]) - own[rows]).abs().max() > _BATCH_TOLERANCE * (own.max() - own.min()):
                return [f"its logits change with the batch size ({size})"]
        return []

    def _overflow(self, file: Model) -> list[str]:
        """A CPU runs most of an fp16 graph in fp32, which would hide an overflow until the file meets a GPU."""
        peaks = [0.0]
        with torch.no_grad(), suppress(*NOT_REBUILT):
            if file.graph:
                self._in_batches(partial(file.graph, watch=lambda _, value: peaks.append(value.abs().max().item())))
        return [f"an activation reaches {max(peaks):.3g}, which overflows fp16"] if max(peaks) > _FP16_LARGEST else []
