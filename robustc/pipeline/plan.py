"""From a checked recipe to its stages. Nothing is written, and all that can be refused is refused."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from robustc.data.dataset import Dataset
from robustc.data.seen import after_learning_from, after_runs
from robustc.errors import InputError, some_of
from robustc.files import file_hash
from robustc.manifest import TODAY, ModelSpec, Rules, TeacherRecord
from robustc.networks.store import load_student
from robustc.pipeline.choices import FLIP, LIGHT, Choices
from robustc.pipeline.final_stages import Evaluating, TwinCopy
from robustc.pipeline.head import HeadFitting
from robustc.pipeline.intake import parents
from robustc.pipeline.job import Job, antialiased, network_for, prepare
from robustc.pipeline.labelling import Labelling
from robustc.pipeline.onnx_teacher import onnx_teacher
from robustc.pipeline.stage import Stage
from robustc.pipeline.sureness import FittingSureness
from robustc.pipeline.teacher import GivenTeacher, Teacher
from robustc.pipeline.teachers_classes import in_the_teachers_classes
from robustc.pipeline.training import Training
from robustc.recipe.load import LoadedRecipe
from robustc.recipe.schema import ONNX, TEACHERS_CLASSES
from robustc.runs import Run, open_run

Done = Callable[[Stage], bool]


def student_stage(
    loaded: LoadedRecipe, data: Dataset | None = None, rules: Rules = TODAY, earlier: Choices | None = None
) -> Training:
    """With every stage that it needs behind it."""
    return _training("train student", "student", loaded, data, rules, earlier)


def with_job(stage: Training, job: Job) -> Training:
    """The same stage for a job that differs in length or seed."""
    return _staged(stage.name, stage.role, job, stage.teacher, stage.labelling is not None)


def stages(student: Training, run: Run, done: Done = lambda stage: stage.done()) -> list[Stage]:
    """Every stage of this run, in order."""
    recipe, student.folder = student.job.recipe, run.path
    _keep_earlier_teacher(student, run)
    wanted: list[Stage] = [student, FittingSureness(student)]
    if recipe.natural_twin and student.natural:
        wanted.append(TwinCopy(student.natural, run))
    elif recipe.natural_twin:
        wanted.append(twin := Training("train natural model", "twin", student.job.natural()))
        twin.folder = run.twin_folder
    if recipe.evaluate.suite != "none":
        wanted.append(Evaluating(student))
    return _in_order(wanted, done, [])


def _in_order(wanted: Iterable[Stage], done: Done, listed: list[Stage]) -> list[Stage]:
    """Each stage once, after those that it needs. One that is done needs nothing."""
    for stage in wanted:
        if not any((stage.name, stage.folder) == (other.name, other.folder) for other in listed):
            _in_order([] if done(stage) else stage.needs, done, listed).append(stage)
    return listed


def _keep_earlier_teacher(student: Training, run: Run) -> None:
    """A run that is resumed on another path or at another precision goes on with the teacher that it had."""
    record = run.manifest().teacher if run.started else None
    if record and isinstance(student.teacher, Stage) and (earlier := student.identity.earlier_teacher(record)):
        student.teacher.folder = earlier.path


def _training(
    name: str, role: str, loaded: LoadedRecipe, data: Dataset | None, rules: Rules, earlier: Choices | None
) -> Training:
    if loaded.recipe.data.source == TEACHERS_CLASSES:
        data = data or in_the_teachers_classes(loaded.recipe)
    job = prepare(loaded, data, rules, earlier)
    job = replace(job, data=after_runs(job.data, job.recipe.data.source, parents(job.recipe)))
    teacher, plain = _teacher(loaded, job)
    if isinstance(teacher, Training):
        job = replace(job, data=after_learning_from(job.data, teacher.job.data))
    options = job.recipe.teacher
    once = options and (options.ask == "once" or (options.ask == "auto" and (plain or options.views)))
    return _staged(name, role, job, teacher, bool(once))


def _staged(name: str, role: str, job: Job, teacher: Teacher | None, asked_once: bool) -> Training:
    labelling, natural = Labelling(job, teacher) if teacher and asked_once else None, None
    if job.recipe.method.uses_natural_model:
        natural = Training("train natural model", "natural model", job.natural())
    return Training(name, role, job, teacher, labelling, natural)


def _teacher(loaded: LoadedRecipe, job: Job) -> tuple[Teacher | None, bool]:
    """The teacher, and whether it is one that we adapt without making it robust."""
    options, data = job.recipe.teacher, job.data
    if options is None:
        return None, False
    if options.run is not None:
        run = open_run(options.run)
        _check_fits(run.manifest().classes, load_student(run).spec, data)
        record = run.as_teacher()
        if record.model.image_size != data.image_size:  # or it shrinks them as it did in its own training
            record.model = antialiased(record.model, data)
        return GivenTeacher(record), False
    if options.arch == ONNX:
        return GivenTeacher(onnx_teacher(options, job)), False
    if options.arch is not None and options.adapt in ("auto", "none", "head"):
        network = network_for(data, options.arch, options, frozen=True)
        model, weights, rows = network
        assert weights is not None
        if rows is not None and options.adapt != "head":
            record = TeacherRecord(
                model=model.spec, weights=str(weights.path), weights_sha256=file_hash(weights.path), head_rows=rows
            )
            return GivenTeacher(record), False
        if options.adapt == "none":
            raise InputError(
                f"The teacher was not trained on these {len(data.classes)} classes ({some_of(data.classes, 3)}). "
                "Set teacher.adapt=auto to give it a new head, or teacher.adapt=harden to make it robust too."
            )
        if loaded.teacher is None:  # which `auto` has only for a method that shows its teacher attacked images
            return HeadFitting(job, network), True
    assert loaded.teacher is not None
    robust = loaded.teacher.recipe.method.uses_attack
    shared = data if loaded.teacher.recipe.data == loaded.recipe.data and not job.recipe.data.unlabelled else None
    name, alike = "harden teacher" if robust else "fit teacher", {FLIP, LIGHT} & job.chosen.keys()
    teacher = _training(name, "teacher", loaded.teacher, shared, data.rules, {key: job.chosen[key] for key in alike})
    _check_fits(teacher.job.data.classes, teacher.spec, data)
    return teacher, options.adapt == "finetune"


def _check_fits(classes: list[str], spec: ModelSpec, data: Dataset) -> None:
    if classes != data.classes:
        raise InputError(
            f"The teacher's classes ({some_of(classes)}) are not the data's ({some_of(data.classes)}), "
            "in the same order. Give a teacher trained on this data, for example with teacher.recipe."
        )
    if data.channels > len(spec.mean):
        raise InputError("The teacher takes grey images and the data is in colour. Set data.channels=1.")
