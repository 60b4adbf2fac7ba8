"""The stage that asks the teacher about each clean image once, so that training need not run the teacher at all."""

import json
from dataclasses import replace

import numpy as np
import safetensors.torch
import torch

from robustc.console import say, warn
from robustc.data.listing import Split
from robustc.data.stored import StoredImages
from robustc.data.views import made_up_views
from robustc.files import cache_folder, delete, replacing, write_json
from robustc.hardware import own_randomness, reseed
from robustc.networks.build import build
from robustc.networks.classifier import Output
from robustc.networks.store import save_tensors, snapshot
from robustc.pipeline.answers import joined, seconds_per_answer
from robustc.pipeline.head import HeadFitting
from robustc.pipeline.identity import Identity
from robustc.pipeline.job import Job
from robustc.pipeline.stage import Estimate, Stage
from robustc.pipeline.teacher import Teacher, seeing_the_students_pixels
from robustc.train.linear_probe import spread_of
from robustc.train.outliers import belongs

_SHOWINGS_PER_ANSWER = 4  # a teacher's pass costs about as much as the student's training on an image this often
_FEWEST_UNLABELLED = 2048
_ROWS_AT_ONCE = 256


class Labelling(Stage):
    """It also leaves out unlabelled images that are like no class, and makes more images where there are too few."""

    name, role, method = "label images", "labels", "clean pass"

    def __init__(self, job: Job, teacher: Teacher) -> None:
        assert job.recipe.teacher is not None
        self.job, self.teacher, self.spec = job, teacher, teacher.spec
        options, self._other = job.recipe.data, job.data.other
        self._views = 0 if options.extra else job.recipe.teacher.views
        most = max(job.images_seen // _SHOWINGS_PER_ANSWER, _FEWEST_UNLABELLED)
        if options.unlabelled and self._other and len(self._other) > most:
            self._rows = np.linspace(0, len(self._other), most, endpoint=False).astype(np.int64)
        else:
            self._rows = np.arange(len(self._other or ()))
        settings: dict[str, object] = {"views": self._views, "asked": len(self._rows), "extra": bool(options.extra)}
        self.identity = Identity(settings | {"flip": options.flip}, self.spec, job.fingerprint, teacher.identity)
        self.folder = cache_folder("labels") / self.identity.key
        self._pixels_file, self._answers_file = self.folder / "images.pixels", self.folder / "answers.safetensors"
        self._counts_file = self.folder / "counts.json"

    @property
    def needs(self) -> list[Stage]:
        return [self.teacher] if isinstance(self.teacher, Stage) else []

    def done(self) -> bool:
        return all(file.exists() for file in (self._pixels_file, self._answers_file, self._counts_file))

    def start(self) -> None:
        for left_by_a_kill in self.folder.glob(".*.partial"):
            delete(left_by_a_kill)

    def run(self) -> None:
        job, train = self.job, self.job.data.train
        parts, kept = [self.teacher.answers(job, train)], 0
        with replacing(self._pixels_file) as scratch, scratch.open("wb") as pixels:
            sources = [(train.images, np.arange(len(train)))]
            if self._other and job.recipe.data.extra:
                parts.append(self.teacher.answers(job, self._other))
            elif self._other:
                say(f"Teacher: labelling {len(self._rows):,} of {len(self._other):,} unlabelled images")
                answers = self.teacher.answers(job, self._other, self._rows)
                keep = belongs(answers.features, parts[0].features, torch.from_numpy(train.labels))
                rows = self._rows[keep.numpy()]
                parts.append(Output(answers.features[keep], answers.logits[keep]))
                sources.append((self._other.images, rows))
                for start in range(0, kept := len(rows), _ROWS_AT_ONCE):
                    pixels.write(self._other.images[rows[start : start + _ROWS_AT_ONCE]].tobytes())
            if views := max(self._views - kept, 0):
                say(f"Teacher: labelling {views:,} crops and mixes of the images")
                flip = bool(job.recipe.data.flip)
                with own_randomness(cpu := torch.device("cpu")):
                    reseed(cpu, 0)  # not the recipe's seed, so that repeated runs share these answers
                    pixels.writelines(part.tobytes() for part in made_up_views(sources, views, flip))
        if views:  # read only now, since Windows cannot rename a file that is open
            made = StoredImages(self._pixels_file, (kept + views, *train.images.shape[1:]))
            parts.append(self.teacher.answers(job, Split(made, np.zeros(len(made))), np.arange(kept, len(made))))
        features, logits = joined(parts)
        # Standardised, so that a weight on the features means the same whichever network the teacher is.
        features = (features - features.mean(0)) / spread_of(features)
        save_tensors(self._answers_file, snapshot({"features": features, "logits": logits}))
        write_json(self._counts_file, {"kept": kept, "views": views})

    def save(self) -> None:
        if left_out := self._left_out():
            say(f"Teacher: left out {left_out:,} unlabelled images that look like none of the classes")
        for warning in self.warnings():
            warn(warning)

    def labelled(self) -> tuple[Job, Output]:
        """The job with the images that were kept and made, and the teacher's answer for each of its images."""
        data, answers = self.job.data, Output(**safetensors.torch.load_file(self._answers_file))
        if not self.job.recipe.data.extra:
            labels = answers.logits[len(data.train) :].argmax(1).numpy()
            images = StoredImages(self._pixels_file, (len(labels), *data.train.images.shape[1:]))
            data = replace(data, other=Split(images, labels) if len(labels) else None)
        return replace(self.job, data=data), answers

    def warnings(self) -> list[str]:
        if (left_out := self._left_out()) <= len(self._rows) / 2:
            return []
        return [
            f"{left_out:,} of {len(self._rows):,} unlabelled images look like none of the classes, and were left out. "
            "Check data.unlabelled. To learn from unrelated images all the same, set teacher.ask=always "
            "and teacher.views=0."
        ]

    def macs(self) -> float:
        return self._to_ask() * build(self.spec).macs()

    def estimate(self, quickly: bool) -> Estimate:
        model = build(seeing_the_students_pixels(self.spec, self.job.spec))
        return Estimate(self._to_ask() * seconds_per_answer(model, self.job.data.val, self.job.execution))

    def _to_ask(self) -> int:
        fitted_to_all = isinstance(self.teacher, HeadFitting) and len(self.teacher.rows) == len(self.job.data.train)
        return (0 if fitted_to_all else len(self.job.data.train)) + max(len(self._rows), self._views)

    def _left_out(self) -> int:
        kept = json.loads(self._counts_file.read_bytes())["kept"]
        return len(self._rows) - kept if self.job.recipe.data.unlabelled else 0
