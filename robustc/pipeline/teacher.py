"""What a student needs of its teacher, wherever that comes from."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from robustc.data.listing import Split
from robustc.manifest import ModelSpec, TeacherRecord
from robustc.networks.classifier import Output
from robustc.networks.store import load_teacher
from robustc.pipeline.answers import answers_of
from robustc.pipeline.identity import Identity
from robustc.pipeline.job import Job


class Teacher(Protocol):
    """One that is a Stage can be asked for its weights and answers only once it is done."""

    @property
    def spec(self) -> ModelSpec: ...

    @property
    def identity(self) -> Identity | str: ...

    def record(self) -> TeacherRecord: ...

    def answers(self, job: Job, images: Split, rows: np.ndarray | None = None) -> Output: ...


@dataclass(frozen=True)
class GivenTeacher:
    """Weights that exist already."""

    stored: TeacherRecord

    @property
    def spec(self) -> ModelSpec:
        return self.stored.model

    @property
    def identity(self) -> str:
        return self.stored.key

    def record(self) -> TeacherRecord:
        return self.stored

    def answers(self, job: Job, images: Split, rows: np.ndarray | None = None) -> Output:
        network = [self.identity, self.spec.model_dump()]
        return answers_of(lambda: load_teacher(self.stored, job.spec), network, images, rows, job.execution)


def seeing_the_students_pixels(teacher: ModelSpec, student: ModelSpec) -> ModelSpec:
    return teacher.model_copy(update={"image_size": student.image_size, "channels": student.channels})
