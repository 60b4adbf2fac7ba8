"""The stage that trains a network: a teacher, the natural model or the student."""

import math
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from robustc.console import say, warn
from robustc.data.gallery import save_gallery
from robustc.data.listing import Split
from robustc.files import cache_folder, file_hash, write_text
from robustc.manifest import TeacherRecord
from robustc.models.model import default_batch_size
from robustc.networks.build import build
from robustc.networks.classifier import Output
from robustc.networks.store import load_teacher, save_student
from robustc.pipeline.identity import Identity, settings_of
from robustc.pipeline.job import Job, explaining_out_of_memory
from robustc.pipeline.labelling import Labelling
from robustc.pipeline.stage import Estimate, Stage
from robustc.pipeline.teacher import GivenTeacher, Teacher, seeing_the_students_pixels
from robustc.pipeline.teacher_check import TeacherCheck
from robustc.recipe.load import to_yaml
from robustc.runs import Run
from robustc.train.loop import Trainer
from robustc.train.validation import validate

_SECONDS_TO_TIME, _MOST_STEPS_TO_TIME = 2.0, 20
_MACS_THAT_ANY_STEP_COSTS = 5e8  # as much time goes on its overhead


class Pace(NamedTuple):
    step: float  # seconds
    validation: float  # likewise
    steps_per_epoch: int
    steps: int


@dataclass(eq=False)
class Training(Stage):
    parallel = True

    name: str
    role: str
    job: Job
    teacher: Teacher | None = None
    labelling: Labelling | None = None
    natural: "Training | None" = None  # for a method that learns from one
    _trainer: Trainer | None = field(default=None, init=False)
    _check: TeacherCheck | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        job, teacher = self.job, self.teacher.identity if self.teacher else None
        self.spec, self.method = job.spec, job.recipe.method.name
        self.identity = Identity(
            settings_of(job.recipe), job.spec, job.fingerprint, teacher, job.execution.label, job.recipe.teacher
        )
        self.folder: Path = cache_folder("teachers") / self.identity.key

    @property
    def needs(self) -> list[Stage]:
        return [stage for stage in (self.teacher, self.labelling, self.natural) if isinstance(stage, Stage)]

    def done(self) -> bool:
        run = Run(self.folder)
        return run.started and run.manifest().weights_sha256 is not None

    def begin_folder(self) -> None:
        run = Run(self.folder)
        if not run.started:
            run.write_manifest(self.job.new_manifest())
        if not run.recipe_file.exists():
            write_text(run.recipe_file, to_yaml(self.job.recipe))

    def start(self) -> None:
        self.begin_folder()
        run, job, record = Run(self.folder), self.job, self.teacher and self.teacher.record()
        earlier = run.manifest().teacher
        if earlier and record and earlier.weights_sha256 != record.weights_sha256:
            warn("The teacher had to be made again, and its weights differ a little. Training goes on with it.")
        write_text(run.recipe_file, to_yaml(job.recipe))
        run.update_manifest(status="running", teacher=record, data=job.data.record(job.recipe.data))
        if self.teacher:
            self._check = TeacherCheck(job, self.teacher)

    def run(self) -> None:
        job, answers = self.labelling.labelled() if self.labelling else (self.job, None)
        teacher, natural = (load_teacher(it.record(), job.spec) if it else None for it in (self.teacher, self.natural))
        images, label = len(job.data.train) + len(job.data.other or ()), self.role.capitalize()
        say(f"{label}: {job.spec.arch} by {self.method} on {images:,} images, {job.execution.description}")
        with explaining_out_of_memory(job, self.role):
            self._trainer = job.trainer(teacher, natural, answers)
            self._trainer.fit(Run(self.folder), label)

    def save(self) -> None:
        assert self._trainer is not None
        run, trainer = Run(self.folder), self._trainer
        save_student(run, trainer.best)
        save_gallery(run, self.job.data.test)
        about_teacher = []
        if self._check:
            (student := build(self.spec)).load_state_dict(trainer.best)
            about_teacher = self._check.warnings(student)
        about_images = self.job.data.warnings + (self.labelling.warnings() if self.labelling else [])
        run.update_manifest(
            weights_sha256=file_hash(run.weights_file),
            best_epoch=trainer.counters.best_epoch,
            epochs=trainer.epochs,
            training_seconds=round(trainer.counters.seconds, 1),
            warnings=about_teacher + about_images + trainer.counters.warnings,
        )

    def release(self) -> None:
        self._trainer = None

    def record(self) -> TeacherRecord:
        return Run(self.folder).as_teacher()

    def answers(self, job: Job, images: Split, rows: np.ndarray | None = None) -> Output:
        return GivenTeacher(self.record()).answers(job, images, rows)

    def macs(self) -> float:
        job, recipe = self.job, self.job.recipe
        each = job.macs * recipe.passes + _MACS_THAT_ANY_STEP_COSTS / recipe.train.batch_size
        if self.teacher and (recipe.attacks_teacher or not self.labelling):
            each += build(self.teacher.spec).macs() * (recipe.passes if recipe.attacks_teacher else 1)
        return job.images_seen * each

    def estimate(self, quickly: bool) -> Estimate:
        pace = self.pace(_SECONDS_TO_TIME, _MOST_STEPS_TO_TIME, quickly)
        epochs = math.ceil(pace.steps / pace.steps_per_epoch)
        return Estimate(pace.step * pace.steps + pace.validation * epochs, epochs, pace.steps)

    def pace(self, seconds: float, most_steps: float = math.inf, quickly: bool = False) -> Pace:
        """From real steps, for about `seconds`."""
        job, device = self.job, self.job.execution.device
        teacher = seeing_the_students_pixels(self.teacher.spec, job.spec) if self.teacher else None
        with explaining_out_of_memory(job, self.role):
            trainer = job.trainer_for_timing(teacher, answered=self.labelling is not None)
            trainer.speed_up(check=False)  # nothing is kept, and untrained networks may not repeat their own step
            part = whole = trainer.batches.batch_size // job.execution.group.size
            if quickly and device.type == "cpu":  # where a whole batch could take a minute
                part = min(whole, default_batch_size(job.spec.input_size, device, job.macs))
            per_step = trainer.seconds_per_step(seconds, most_steps, part) * whole / part

            few = trainer.val.first(part * job.execution.group.size)
            if device.type == "cuda":  # the first pass builds kernels, which takes far longer than running them
                validate(trainer.learner, few)
            started = time.perf_counter()
            validate(trainer.learner, few)
        per_validation = (time.perf_counter() - started) * len(trainer.val) / len(few)
        return Pace(per_step, per_validation, trainer.per_epoch, trainer.total_steps)
