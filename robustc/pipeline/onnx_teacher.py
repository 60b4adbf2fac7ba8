"""An ONNX file as a teacher. It cannot be trained, so it must know the data's classes already."""

from dataclasses import replace
from pathlib import Path

from robustc.errors import InputError
from robustc.evaluation.suite import measuring
from robustc.files import file_hash
from robustc.manifest import ModelSpec, TeacherRecord
from robustc.models.adapt import on_the_same_pixels
from robustc.models.outputs import UnknownClasses
from robustc.models.stated import read_stated
from robustc.open_model import open_model
from robustc.pipeline.job import Job, antialiased
from robustc.recipe.schema import ONNX, Teacher


def onnx_teacher(options: Teacher, job: Job) -> TeacherRecord:
    data, device, path = job.data, job.execution.device, Path(options.weights or "")
    opened = open_model(path, read_stated(mean=options.mean, std=options.std), str(device))
    stated = opened.preprocessing
    # Training runs the file as it describes itself, so no other order of the channels is tried.
    normalisation = stated.normalisation._replace(bgr=bool(stated.normalisation.bgr))
    stated = stated._replace(size=stated.size or options.input_size or 0, normalisation=normalisation)
    try:
        with measuring(device):
            model = on_the_same_pixels(replace(opened, preprocessing=stated), data.val, data.classes)
    except UnknownClasses as error:
        raise InputError(
            f"The teacher cannot be used. {error.cause} As a checkpoint, it could get a new head."
        ) from None
    if problem := model.why_no_gradients or (len(set(stated.shape)) > 1 and "its input is not square"):
        raise InputError(f"{path} cannot teach, because {problem}. Give the model as a checkpoint.")
    mean, std, _ = model.preprocessing.normalisation
    repeats = model.preprocessing.channels // len(mean)
    spec = ModelSpec(
        arch=ONNX,
        width=1,
        stem_stride=None,
        class_count=len(data.classes),
        channels=data.channels,
        image_size=data.image_size,
        input_size=stated.size or data.image_size,
        mean=list(mean) * repeats,
        std=list(std) * repeats,
        started_from=opened.identity,
        graph=str(path),
    )
    sha256 = file_hash(path)
    return TeacherRecord(model=antialiased(spec, data), weights=str(path), weights_sha256=sha256, head_rows=model.rows)
