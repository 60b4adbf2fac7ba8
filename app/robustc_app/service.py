"""The demo's models and images, and what an attack does to each. It knows nothing of Gradio."""

import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from robustc.data.batches import as_pixels
from robustc.data.gallery import load_gallery
from robustc.data.images import UNREADABLE, read_pixels, why_unreadable
from robustc.errors import InputError
from robustc.evaluation.pictures import heat_map, magnified, picture, smoothgrad
from robustc.evaluation.suite import measuring
from robustc.hardware import pick_device, reseed
from robustc.models.stated import Stated
from robustc.preprocessing import Preprocessing
from robustc.runs import open_run
from robustc_app.attack import AbandonedError, attack_image
from robustc_app.models import Column, load_models
from robustc_app.settings import STRONG, Settings, usual_budget
from robustc_export.eager import TorchRuntime
from robustc_export.runtime import Runtime
from robustc_export.targets import open_file

_TOP_CLASSES, _OUTCOMES_KEPT = 3, 64
_EXAMPLE_SECONDS, _CONFIDENT = 2, 0.9


class Outcome(NamedTuple):
    """Every view tells this one story of a model and an image."""

    label: int  # the true class or, when no one has given it, the model's first answer
    attacked: bool  # a model is left alone if it is already wrong, or already says the target
    x: Tensor
    x_adv: Tensor
    before: Tensor  # logits
    after: Tensor
    threshold: float | None  # of being sure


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
        self._outcomes: dict[tuple[int, bytes, Settings], Outcome] = {}
        self._lock = threading.Lock()  # torch has one random generator, and each visitor has a seed
        self._next = threading.Lock()  # held while waiting for the other, so that visitors take turns

    def usual_settings(self, label: int | None = None) -> Settings:
        norm = self.manifest.threat.norm
        return Settings(STRONG, norm, usual_budget(self.manifest, norm), 20, None, 0, label)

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
            quick = replace(self.usual_settings(label), attack="PGD")
            *ordinary, student = (self.card(model, pixels, quick) for model in pair)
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
            "caveat": settings.caveat,
            "seed": settings.seed,
            "label": self._name(settings.label),
            "target": self._name(settings.target),
            "original": self.original(pixels),
        }
        return result | {"models": [self.card(model, pixels, settings) for model in self.models]}

    def card(self, model: Column, pixels: np.ndarray, settings: Settings) -> dict[str, Any]:
        outcome = self.outcome(model, pixels, settings)
        change = (outcome.x_adv - outcome.x)[0]
        return {
            "role": model.role,
            "name": model.title,
            "about": model.about,
            **self.told(outcome, settings),
            "largest_change": round(change.abs().max().item() * 255),
            "perturbation": magnified(change),
            "attacked": picture(outcome.x_adv[0]),
        }

    def saliency(self, model: Column, pixels: np.ndarray, settings: Settings) -> dict[str, Any]:
        outcome, maps = self.outcome(model, pixels, settings), []
        for image in (outcome.x[0], outcome.x_adv[0]):
            with self.turn(settings):
                reseed(self.device, settings.seed)  # the same noise for both, so that only the attack differs
                maps.append(heat_map(smoothgrad(model.network, image, outcome.label), image))
        return {"maps": maps} | self.told(outcome, settings)

    def original(self, pixels: np.ndarray) -> str:
        return picture(self._tensor(pixels)[0])

    @contextmanager
    def turn(self, settings: Settings) -> Iterator[None]:
        with self._next:
            self._lock.acquire()
        try:
            if settings.abandoned.is_set():
                raise AbandonedError
            with measuring(self.device):
                yield
        finally:
            self._lock.release()

    def outcome(self, model: Column, pixels: np.ndarray, settings: Settings) -> Outcome:
        """The latest are kept, so that another view of an attack need not make it again."""
        with self.turn(settings):
            if (key := (id(model), pixels.tobytes(), settings)) not in self._outcomes:
                self._outcomes[key] = _outcome(model, self._tensor(pixels), settings)
                self._outcomes = dict([*self._outcomes.items()][-_OUTCOMES_KEPT:])
            return self._outcomes[key]

    def told(self, outcome: Outcome, settings: Settings) -> dict[str, Any]:
        before, after = int(outcome.before.argmax()), int(outcome.after.argmax())
        return {
            "verdict": "wrong" if before != outcome.label else "held" if after == outcome.label else "fooled",
            "was_attacked": outcome.attacked,
            "target_reached": after == settings.target if settings.target is not None and outcome.attacked else None,
            "reference": self._name(outcome.label),
            "before": self._top(outcome.before),
            "after": self._top(outcome.after),
            "sure_before": _is_sure(outcome.before, outcome.threshold),
            "sure_after": _is_sure(outcome.after, outcome.threshold),
        }

    def runtime(self, file: Path) -> Runtime:
        changed, device = file.stat().st_mtime_ns, self._device_name  # it may be exported again while the demo runs
        if self._runtimes.get(file, (None,))[0] != changed:
            opened = TorchRuntime(self.run, device) if file == self.run.weights_file else open_file(file, device)
            self._runtimes[file] = changed, opened
        return self._runtimes[file][1]

    def _tensor(self, pixels: np.ndarray) -> Tensor:
        return as_pixels(torch.tensor(pixels[None], device=self.device))

    def _name(self, number: int | None) -> str | None:
        return None if number is None else self.manifest.classes[number]

    def _top(self, logits: Tensor) -> list[dict[str, Any]]:
        top = logits.softmax(0).nan_to_num(0).topk(min(_TOP_CLASSES, len(logits)))
        pairs = zip(top.indices.tolist(), top.values.tolist(), strict=True)
        return [{"label": self._name(number), "confidence": round(chance, 4)} for number, chance in pairs]


def _outcome(model: Column, x: Tensor, settings: Settings) -> Outcome:
    before = _logits(model, x)
    label = int(before.argmax()) if settings.label is None else settings.label
    attacked = int(before.argmax()) == label != settings.target
    x_adv = attack_image(model.network, x, label, settings) if attacked else x
    after = before if x_adv is x else _logits(model, x_adv)
    return Outcome(label, attacked, x, x_adv, before, after, model.network.threshold)


@torch.no_grad()
def _logits(model: Column, x: Tensor) -> Tensor:
    return model.network.logits(x)[0].nan_to_num(0)


def _is_sure(logits: Tensor, threshold: float | None) -> bool | None:
    return None if threshold is None else logits.max().item() >= threshold
