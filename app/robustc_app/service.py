"""All that the demo computes, with no Gradio."""

import os
import statistics
import threading
import time
import timeit
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from robustc.data.batches import as_pixels
from robustc.data.gallery import load_gallery
from robustc.data.images import UNREADABLE, read_pixels, why_unreadable
from robustc.errors import InputError, RobustcError
from robustc.evaluation.pictures import heat_map, magnified, picture, smoothgrad
from robustc.evaluation.suite import measuring
from robustc.hardware import pick_device, reseed
from robustc.models.stated import Stated
from robustc.preprocessing import Preprocessing
from robustc.runs import open_run
from robustc_app.attack import AbandonedError, attack_image
from robustc_app.models import Column, load_models
from robustc_app.settings import Settings, strengths, usual_budget
from robustc_export.eager import TorchRuntime
from robustc_export.runtime import Runtime
from robustc_export.targets import exported_files, open_file

_TOP_CLASSES, _TIMED_CALLS = 3, 15
_EXAMPLE_SECONDS, _CONFIDENT = 2, 0.9


class Outcome(NamedTuple):
    """Every view tells this one story of a model and an image."""

    label: int  # the true class or, when no one has given it, the model's first answer
    attacked: bool  # a model is left alone if it is already wrong, or already says the target
    x_adv: Tensor
    before: Tensor  # each class's probability
    after: Tensor


class Demo:
    def __init__(
        self,
        run: str | os.PathLike[str] | None,
        compare: Sequence[str | os.PathLike[str]] = (),
        device: str = "auto",
        stated: Stated | None = None,
    ) -> None:
        self.run, self._device_name, self.device = open_run(run), device, pick_device(device)
        self.manifest, self.gallery = self.run.manifest(), load_gallery(self.run)
        self.models, self.notes = load_models(self.run, compare, stated or Stated(), self.gallery, device)
        self.student = next(model for model in self.models if model.role == "student")
        self._runtimes: dict[Path, tuple[int, Runtime]] = {}
        self._lock = threading.Lock()  # torch has one random generator, and each visitor has a seed
        self._next = threading.Lock()  # held while waiting for the other, so that visitors take turns

    def usual_settings(self, label: int | None = None) -> Settings:
        norm = self.manifest.threat.norm
        return Settings("PGD", norm, usual_budget(self.manifest, norm), 20, None, 0, label)

    def read(self, upload: str | None, folder: Path) -> np.ndarray:
        """Uploads are in `folder`, and no other file is read."""
        if not upload:
            raise InputError("Pick an image from the gallery, or upload, paste or photograph your own.")
        try:
            if not (path := Path(upload).resolve()).is_relative_to(folder) or not path.is_file():
                raise InputError("Upload the image again. Uploads are kept for an hour.")
            return read_pixels(path, Preprocessing.of(self.manifest))
        except UNREADABLE as error:
            raise InputError(f"That file cannot be read: {why_unreadable(error)}. Try a JPEG or PNG photo.") from None

    def worked_example(self) -> int | None:
        """A gallery image on which an ordinary model is fooled and the student holds, best with confidence."""
        end, merits = time.monotonic() + _EXAMPLE_SECONDS, []
        pair = [model for model in self.models if model.role in ("ordinary", "yours", "student")]
        for pixels, label in zip(self.gallery.images, self.gallery.labels.tolist(), strict=True):
            *ordinary, student = (self._card(model, pixels, self.usual_settings(label)) for model in pair)
            telling = student["verdict"] == "held" and all(result["verdict"] == "fooled" for result in ordinary)
            merits.append(telling * student["after"][0]["confidence"])
            if merits[-1] > _CONFIDENT or time.monotonic() > end:
                break
        return int(np.argmax(merits)) if merits else None

    def attack(self, pixels: np.ndarray, settings: Settings) -> dict[str, Any]:
        """Each model attacked with its own gradients."""
        result = {
            "attack": settings.attack,
            "norm": settings.norm,
            "budget": round(settings.threat.eps * 255, 4) if settings.dial == "budget" else None,
            "steps": 1 if settings.attack == "FGSM" else settings.steps,
            "seed": settings.seed,
            "label": self._name(settings.label),
            "target": self._name(settings.target),
            "original": picture(self._tensor(pixels)[0]),
        }
        return result | {"models": [self._card(model, pixels, settings) for model in self.models]}

    def budget_curves(self, pixels: np.ndarray, settings: Settings) -> list[dict[str, Any]]:
        """Confidence at several strengths of the attack, and the least one found at which it succeeds."""
        return [self._curve(model, pixels, settings) for model in self.models]

    def saliency(self, pixels: np.ndarray, settings: Settings) -> list[dict[str, Any]]:
        rows, x = [], self._tensor(pixels)[0]
        for model in self.models:
            outcome, maps = self._outcome(model, pixels, settings), []
            for image in (x, outcome.x_adv[0]):
                with self._turn(settings):
                    reseed(self.device, settings.seed)  # the same noise for both, so that only the attack differs
                    maps.append(heat_map(smoothgrad(model.network, image, outcome.label)))
            rows.append({"model": model, "original": picture(x), "maps": maps} | self._told(outcome, settings))
        return rows

    def exported(self, pixels: np.ndarray, settings: Settings) -> list[dict[str, Any]]:
        """Each exported file on the clean pixels, and on those that were made to fool the student."""
        files = exported_files(self.run.export_folder)
        if not files:
            return []
        outcome, rows = self._outcome(self.student, pixels, settings), []
        both = np.ascontiguousarray(torch.cat([self._tensor(pixels), outcome.x_adv]).cpu().numpy())
        for file in (self.run.weights_file, *files):
            name = "The student" if file == self.run.weights_file else file.name
            try:
                with self._turn(settings):
                    rows.append({"name": name} | self._ran(self._runtime(file), both, outcome, settings))
            except RobustcError as error:
                rows.append({"name": name, "problem": str(error).replace(f"{file.parent}{os.sep}", "")})
        return rows

    @contextmanager
    def _turn(self, settings: Settings) -> Iterator[None]:
        with self._next:
            self._lock.acquire()
        try:
            if settings.abandoned.is_set():
                raise AbandonedError
            with measuring(self.device):
                yield
        finally:
            self._lock.release()

    def _tensor(self, pixels: np.ndarray) -> Tensor:
        return as_pixels(torch.tensor(pixels[None], device=self.device))

    def _name(self, number: int | None) -> str | None:
        return None if number is None else self.manifest.classes[number]

    def _top(self, chances: Tensor) -> list[dict[str, Any]]:
        top = chances.topk(min(_TOP_CLASSES, len(chances)))
        pairs = zip(top.indices.tolist(), top.values.tolist(), strict=True)
        return [{"label": self._name(number), "confidence": round(chance, 4)} for number, chance in pairs]

    def _outcome(self, model: Column, pixels: np.ndarray, settings: Settings) -> Outcome:
        with self._turn(settings):
            before = _chances(model, x := self._tensor(pixels))
            label = int(before.argmax()) if settings.label is None else settings.label
            attacked = int(before.argmax()) == label != settings.target
            x_adv = attack_image(model.network, x, label, settings) if attacked else x
            return Outcome(label, attacked, x_adv, before, _chances(model, x_adv))

    def _told(self, outcome: Outcome, settings: Settings) -> dict[str, Any]:
        before, after = int(outcome.before.argmax()), int(outcome.after.argmax())
        return {
            "verdict": "wrong" if before != outcome.label else "held" if after == outcome.label else "fooled",
            "was_attacked": outcome.attacked,
            "target_reached": after == settings.target if settings.target is not None and outcome.attacked else None,
            "reference": self._name(outcome.label),
            "before": self._top(outcome.before),
            "after": self._top(outcome.after),
        }

    def _card(self, model: Column, pixels: np.ndarray, settings: Settings) -> dict[str, Any]:
        outcome = self._outcome(model, pixels, settings)
        change = (outcome.x_adv - self._tensor(pixels))[0]
        return {
            "role": model.role,
            "name": model.title,
            "about": model.about,
            **self._told(outcome, settings),
            "largest_change": round(change.abs().max().item() * 255),
            "perturbation": magnified(change),
            "attacked": picture(outcome.x_adv[0]),
        }

    def _curve(self, model: Column, pixels: np.ndarray, settings: Settings) -> dict[str, Any]:
        clean = self._outcome(model, pixels, settings.at(0))
        row = {"model": model, "points": [], "flips_at": None} | self._told(clean, settings)
        if not clean.attacked:
            return row
        watched, confidences, flips = clean.label if settings.target is None else settings.target, {}, {}

        def attempt(strength: int) -> None:
            chances = self._outcome(model, pixels, settings.at(strength)).after
            confidences[strength] = chances[watched].item()
            flips[strength] = (int(chances.argmax()) == watched) == (settings.target is not None)

        usual, most = strengths(self.manifest, settings)
        for strength in usual:
            attempt(strength)
        while not any(flips.values()) and max(flips) < most:
            attempt(min(2 * max(flips), most))
        flipped = min((strength for strength in flips if flips[strength]), default=None)
        held = max((strength for strength in flips if flipped and strength < flipped), default=0)
        while flipped and flipped - held > 1:
            attempt(middle := (held + flipped) // 2)
            held, flipped = (held, middle) if flips[middle] else (middle, flipped)
        return row | {"points": sorted(confidences.items()), "flips_at": flipped}

    def _runtime(self, file: Path) -> Runtime:
        changed, device = file.stat().st_mtime_ns, self._device_name  # it may be exported again while the demo runs
        if self._runtimes.get(file, (None,))[0] != changed:
            opened = TorchRuntime(self.run, device) if file == self.run.weights_file else open_file(file, device)
            self._runtimes[file] = changed, opened
        return self._runtimes[file][1]

    def _ran(self, runtime: Runtime, both: np.ndarray, students: Outcome, settings: Settings) -> dict[str, Any]:
        before, after = torch.tensor(runtime.logits(both)).softmax(1).nan_to_num(0)
        times = timeit.repeat(lambda: runtime.logits(both[1:]), number=1, repeat=_TIMED_CALLS)
        return self._told(students._replace(before=before, after=after), settings) | {
            "runtime": runtime.name,
            "latency_ms": 1000 * statistics.median(times),
            "problem": runtime.description.failed_gate,
        }


@torch.no_grad()
def _chances(model: Column, x: Tensor) -> Tensor:
    return model.network.logits(x)[0].softmax(0).nan_to_num(0)
