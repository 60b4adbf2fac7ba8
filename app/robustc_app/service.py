"""All that the demo computes, with no Gradio."""

import os
import statistics
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from robustc.audit.hints import Hints
from robustc.data.batches import as_pixels
from robustc.data.gallery import load_gallery
from robustc.data.images import UNREADABLE, Reading, read_pixels, why_unreadable
from robustc.errors import InputError, RobustcError
from robustc.evaluation.pictures import heat_map, magnified, picture, smoothgrad
from robustc.evaluation.suite import measuring
from robustc.hardware import pick_device, reseed
from robustc.runs import open_run
from robustc_app.attack import attack_image
from robustc_app.models import Model, load_models
from robustc_app.settings import Settings, most_budget, trained_budget, usual_budget
from robustc_export.eager import TorchRuntime
from robustc_export.runtime import Runtime
from robustc_export.targets import exported_files, open_file

_TOP_CLASSES, _TIMED_CALLS = 3, 15
_CURVE_BUDGETS = (0.125, 0.25, 0.5, 1, 1.5, 2, 3)  # of the trained one
_EXAMPLE_SECONDS, _CONFIDENT = 2, 0.9


class Demo:
    def __init__(
        self,
        run: str | os.PathLike[str] | None,
        compare: Sequence[str | os.PathLike[str]] = (),
        device: str = "auto",
        hints: Hints | None = None,
    ) -> None:
        self.run, self._device_name, self.device = open_run(run), device, pick_device(device)
        self.manifest, self.gallery = self.run.manifest(), load_gallery(self.run)
        self.models, self.notes = load_models(self.run, compare, hints or Hints(), self.gallery, self.device)
        self.student = next(model for model in self.models if model.role == "student")
        self._runtimes: dict[Path, tuple[int, Runtime]] = {}
        self._lock = threading.Lock()  # torch has one random generator, and each visitor has a seed

    def usual_settings(self, label: int | None = None) -> Settings:
        return Settings("PGD", self.manifest.threat.norm, trained_budget(self.manifest), 20, None, 0, label)

    def read(self, path: Path | None) -> np.ndarray:
        if path is None:
            raise InputError("Pick an image from the gallery, or upload, paste or photograph your own.")
        try:
            return read_pixels(path, Reading.of(self.manifest))
        except UNREADABLE as error:
            raise InputError(f"That file cannot be read: {why_unreadable(error)}. Try a JPEG or PNG photo.") from None

    def worked_example(self) -> int | None:
        """A gallery image on which an ordinary model is fooled and the student holds, best with confidence."""
        end, merits = time.monotonic() + _EXAMPLE_SECONDS, []
        pair = [model for model in self.models if model.role in ("ordinary", "yours", "student")]
        for pixels, label in zip(self.gallery.images, self.gallery.labels.tolist(), strict=True):
            with self._working(pixels) as x:
                *ordinary, student = (self._attack_model(model, x, self.usual_settings(label)) for model in pair)
            telling = student["verdict"] == "held" and all(result["verdict"] == "fooled" for result in ordinary)
            merits.append(telling * student["after"][0]["confidence"])
            if merits[-1] > _CONFIDENT or time.monotonic() > end:
                break
        return int(np.argmax(merits)) if merits else None

    def attack(self, pixels: np.ndarray, settings: Settings) -> dict[str, Any]:
        """Each model attacked with its own gradients."""
        with self._working(pixels) as x:
            return {
                "attack": settings.attack,
                "norm": settings.norm,
                "budget": round(settings.threat.eps * 255, 4),
                "steps": 1 if settings.attack == "FGSM" else settings.steps,
                "seed": settings.seed,
                "label": self._name(settings.label),
                "target": self._name(settings.target),
                "original": picture(x[0]),
                "models": [self._attack_model(model, x, settings) for model in self.models],
            }

    def budget_curves(self, pixels: np.ndarray, settings: Settings) -> list[dict[str, Any]]:
        """Confidence in the right class at several budgets, and the smallest whole budget found that flips it."""
        usual, most = usual_budget(self.manifest, settings.norm), most_budget(self.manifest, settings.norm)
        budgets = sorted({0, *(min(max(1, int(usual * factor)), int(most)) for factor in _CURVE_BUDGETS)})
        with self._working(pixels) as x:
            return [self._curve(model, x, settings, budgets) for model in self.models]

    def saliency(self, pixels: np.ndarray, settings: Settings) -> list[dict[str, Any]]:
        rows = []
        with self._working(pixels) as x:
            for model in self.models:
                label = self._reference(model, x, settings)
                images = x[0], attack_image(model.network, x, label, settings)[0]
                reseed(self.device, settings.seed)
                maps = [heat_map(smoothgrad(model.network, image, label)) for image in images]
                rows.append({"model": model, "label": self._name(label), "original": picture(x[0]), "maps": maps})
        return rows

    def exported(self, pixels: np.ndarray, settings: Settings) -> list[dict[str, Any]]:
        """Each exported file on the clean pixels, and on those that were made to fool the student."""
        files = exported_files(self.run.export_folder)
        if not files:
            return []
        with self._working(pixels) as x:
            label = self._reference(self.student, x, settings)
            both = torch.cat([x, attack_image(self.student.network, x, label, settings)]).cpu().numpy()
            rows = [self._ran("The student", TorchRuntime(self.run, self._device_name), both, label)]
            for file in files:
                try:
                    rows.append(self._ran(file.name, self._runtime(file), both, label))
                except RobustcError as error:
                    rows.append({"name": file.name, "problem": str(error).replace(str(file), "It")})
        return rows

    @contextmanager
    def _working(self, pixels: np.ndarray) -> Iterator[Tensor]:
        with self._lock, measuring(self.device):
            yield as_pixels(torch.tensor(pixels[None], device=self.device))

    def _name(self, number: int | None) -> str | None:
        return None if number is None else self.manifest.classes[number]

    def _top(self, chances: Tensor) -> list[dict[str, Any]]:
        top = chances.topk(min(_TOP_CLASSES, len(chances)))
        pairs = zip(top.indices.tolist(), top.values.tolist(), strict=True)
        return [{"label": self._name(number), "confidence": round(chance, 4)} for number, chance in pairs]

    def _reference(self, model: Model, x: Tensor, settings: Settings) -> int:
        """The true class or, when no one has given it, what the model says of the clean image."""
        return int(_chances(model, x).argmax()) if settings.label is None else settings.label

    def _attack_model(self, model: Model, x: Tensor, settings: Settings) -> dict[str, Any]:
        label, before = self._reference(model, x, settings), _chances(model, x)
        # An image that is already wrong needs no attack.
        x_adv = attack_image(model.network, x, label, settings) if before.argmax() == label else x
        after = _chances(model, x_adv)
        return {
            "role": model.role,
            "name": model.title,
            "about": model.about,
            "verdict": "wrong" if before.argmax() != label else "held" if after.argmax() == label else "fooled",
            "reference": self._name(label),
            "before": self._top(before),
            "after": self._top(after),
            "largest_change": round((x_adv - x).abs().max().item() * 255),
            "perturbation": magnified(x_adv[0] - x[0]),
            "attacked": picture(x_adv[0]),
        }

    def _curve(self, model: Model, x: Tensor, settings: Settings, budgets: list[int]) -> dict[str, Any]:
        label = self._reference(model, x, settings)
        confidences, flips = {}, {}

        def attempt(budget: int) -> None:
            chances = _chances(model, attack_image(model.network, x, label, replace(settings, budget=budget)))
            confidences[budget], flips[budget] = chances[label].item(), bool(chances.argmax() != label)

        for budget in budgets:
            attempt(budget)
        flipped = min((budget for budget in flips if flips[budget]), default=None)
        held = max((budget for budget in flips if flipped and budget < flipped), default=0)
        while flipped and flipped - held > 1:
            attempt(middle := (held + flipped) // 2)
            held, flipped = (held, middle) if flips[middle] else (middle, flipped)
        return {"model": model, "label": self._name(label), "points": sorted(confidences.items()), "flips_at": flipped}

    def _runtime(self, file: Path) -> Runtime:
        changed = file.stat().st_mtime_ns  # it may be exported again while the demo runs
        if self._runtimes.get(file, (None,))[0] != changed:
            self._runtimes[file] = changed, open_file(file, self._device_name)
        return self._runtimes[file][1]

    def _ran(self, name: str, runtime: Runtime, both: np.ndarray, label: int) -> dict[str, Any]:
        clean, attacked = torch.tensor(runtime.logits(np.ascontiguousarray(both))).softmax(1).nan_to_num(0)
        single, times = np.ascontiguousarray(both[1:]), []
        for _ in range(_TIMED_CALLS):
            started = time.perf_counter()
            runtime.logits(single)
            times.append(time.perf_counter() - started)
        return {
            "name": name,
            "runtime": runtime.name,
            "before": self._top(clean)[0],
            "after": self._top(attacked)[0],
            "verdict": "wrong" if clean.argmax() != label else "held" if attacked.argmax() == label else "fooled",
            "latency_ms": 1000 * statistics.median(times),
            "problem": runtime.description.failed_gate,
        }


@torch.no_grad()
def _chances(model: Model, x: Tensor) -> Tensor:
    return model.network.victim.judge(x)[0].softmax(0).nan_to_num(0)
