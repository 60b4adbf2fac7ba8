"""An ONNX file as a teacher. It cannot be trained, so it must know the data's classes already."""

from pathlib import Path

from robustc.audit.hints import Hints
from robustc.audit.opening import open_model
from robustc.errors import InputError
from robustc.evaluation.suite import measuring
from robustc.manifest import ModelSpec, TeacherRecord
from robustc.pipeline.job import Job, antialiased
from robustc.recipe.schema import ONNX, Teacher


def onnx_teacher(options: Teacher, job: Job) -> TeacherRecord:
    data, device, path = job.data, job.execution.device, Path(options.weights or "")
    mean, std = (list(values) if values else None for values in (options.mean, options.std))
    adapter = open_model(path, Hints(mean=mean, std=std, image_size=options.input_size), device)
    try:
        with measuring(device):
            ready = adapter.taking(data.val, data.classes)
    except InputError as error:
        cause = str(error).partition(" Name every output")[0]
        raise InputError(
            f"The teacher cannot be used. {cause} As a checkpoint, it could be given a new head."
        ) from None
    stated, (mean_used, std_used) = adapter.foreign.preprocessing, ready.normalisation
    if problem := ready.why_no_gradients or (stated.oblong and "its input is not square"):
        raise InputError(f"{path} cannot teach, because {problem}. Give the model as a checkpoint.")
    repeats = (stated.channels or 3) // len(mean_used)
    spec = ModelSpec(
        arch=ONNX,
        width=1,
        stem_stride=None,
        class_count=len(data.classes),
        channels=data.channels,
        image_size=data.image_size,
        input_size=stated.size or options.input_size or data.image_size,
        mean=list(mean_used) * repeats,
        std=list(std_used) * repeats,
        started_from=adapter.foreign.identity,
        graph=str(path),
    )
    sha256 = adapter.foreign.origin.sha256
    return TeacherRecord(model=antialiased(spec, data), weights=str(path), weights_sha256=sha256, head_rows=ready.rows)
