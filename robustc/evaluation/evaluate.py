"""`robustc evaluate` for a run folder, and the same check at the end of training."""

import os
from dataclasses import replace
from typing import Any

import torch

from robustc.console import say
from robustc.data import in_memory
from robustc.data.dataset import Dataset
from robustc.data.findings import about_test_images
from robustc.data.for_model import load_test_images
from robustc.data.images import Reading
from robustc.data.splits import Split
from robustc.errors import InputError, some_of
from robustc.evaluation.baseline import Contender, OtherModel
from robustc.evaluation.eval_model import EvalModel, from_classifier
from robustc.evaluation.measure import build_report
from robustc.evaluation.options import Location, Options, is_location
from robustc.evaluation.pictures import pictures
from robustc.evaluation.report import Report
from robustc.evaluation.request import Request, choice
from robustc.evaluation.save import headline_of, save_report, why_not_headline
from robustc.evaluation.suite import measuring, run_suite
from robustc.evaluation.teacher import is_slow, measure_teacher
from robustc.files import check_writable
from robustc.hardware import pick_device
from robustc.manifest import Manifest, ModelCard, TeacherRecord
from robustc.models.store import load_student, load_teacher
from robustc.recipe.locate import absolute, find_source
from robustc.recipe.schema import TEACHERS_CLASSES, Evaluate
from robustc.runs import Run, open_run


def evaluate_run(model: Location | None, options: Options) -> dict[str, Any]:
    run = open_run(model)
    manifest = run.manifest()
    request, where = options.request(manifest.threat, Reading.of(manifest)), pick_device(options.device)
    options = replace(options, teacher=choice("--teacher", options.teacher, ("quick", "same", "skip")))
    destination = report_folder(options.out or run.path, run)
    with measuring(where):
        student = from_classifier(load_student(run), manifest.weights_sha256, where, options.batch_size)
        source, images, warnings = images_for(manifest, options.data, options.limit)
        if options.transfer_from is not None:
            student = with_source(student, manifest, options.transfer_from, images)
        report, shown = _measure(run, student, images, source, request, options)
    report.warnings += warnings
    options.conclude(report)
    aside = None if options.out else why_not_headline(report, headline_of(run, manifest), manifest)
    return save_report(report, shown, destination, run, aside)


def evaluate_new_run(run: Run, data: Dataset, closing: Evaluate, device: torch.device) -> None:
    manifest, images = run.manifest(), (data.val if closing.split == "val" else data.test).sample(closing.limit)
    options = Options(suite=closing.suite, limit=closing.limit)
    with measuring(device):
        student = from_classifier(load_student(run), manifest.weights_sha256, device)
        report, shown = _measure(run, student, images, manifest.data.source, options.request(manifest.threat), options)
    report.data.split = closing.split
    if closing.split == "test":
        report.warnings += about_test_images(images, data.classes, whole=len(images) == len(data.test))
    options.conclude(report, repeatable=closing.split == "test")
    save_report(report, shown, run, run)


def report_folder(out: Location, own: Run | None) -> Run:
    folder = Run(absolute(out))
    if folder.is_run and (own is None or folder.path != own.path):
        raise InputError(f"{out} is another model's run folder, with its own report. Choose another --out.")
    check_writable(folder.path, "Choose a folder for the report with --out.")
    return folder


def images_for(card: ModelCard, data: Any, limit: int | None) -> tuple[str, Split, list[str]]:
    """The source's name, its test images and any warnings about them."""
    if not (data is None or is_location(data)):
        given = in_memory.read_in_memory(data, limit, reading=Reading.of(card))
        return in_memory.NAME, *load_test_images(in_memory.NAME, card, limit, given)
    if data is None and card.data.source == TEACHERS_CLASSES:
        raise InputError("This run is a start for other runs, and has no test images. Give it as student.weights.")
    try:
        source = find_source(card.data.source if data is None else data)
    except InputError as error:
        raise InputError(f"{error} Say where the test images are with --data.") from None
    return source, *load_test_images(source, card, limit)


def with_source(model: EvalModel, card: ModelCard, name: Location | OtherModel, images: Split) -> EvalModel:
    """The model, joined by the other one on which transfer attacks are made."""
    if not isinstance(name, str | os.PathLike):
        return model.with_source(name.on_the_same_pixels(images, card.classes))
    if name == "teacher" and isinstance(card, Manifest):
        if card.teacher is None:
            raise InputError("This run had no teacher. Give --transfer-from another run.")
        record = card.teacher
    else:
        run = open_run(name)
        other, record = run.manifest(), run.as_teacher()
        if other.classes != card.classes or len(other.model.mean) < card.model.channels:
            raise InputError(
                f"{name} has other classes ({some_of(other.classes)}) or colours than the model "
                f"({some_of(card.classes)}). Give --transfer-from a run on the same data."
            )
    return model.with_source(_loaded_teacher(record, card, model.device))


def _loaded_teacher(record: TeacherRecord, card: ModelCard, device: torch.device) -> EvalModel:
    return from_classifier(load_teacher(record, card.model), record.weights_sha256, device)


def _measure(
    run: Run, student: EvalModel, given: Split, source: str, request: Request, options: Options
) -> tuple[Report, dict[str, Any]]:
    manifest, teacher, teacher_effort, images = run.manifest(), None, options.teacher, given.without_repeats()
    baseline = options.baseline.on_its_own_terms(images, manifest.classes) if options.baseline else None
    evaluation = run_suite(student, images, request)
    baseline = baseline or _twin(run, student, images)
    report = build_report(evaluation, request, manifest, str(run.path), source, given, baseline)
    report.student, report.teacher, report.best_epoch = student.size, None, manifest.best_epoch
    report.warnings += manifest.warnings
    if manifest.teacher is not None and teacher_effort != "skip":
        try:
            teacher = _loaded_teacher(manifest.teacher, manifest, student.device)
        except InputError:
            say(f"The teacher is no longer at {manifest.teacher.weights}, so the report leaves it out.")
        else:
            report.teacher = measure_teacher(teacher, evaluation, request, same=teacher_effort == "same")
            if teacher_effort != "same" and is_slow(teacher):
                teacher = None
    return report, pictures(evaluation, teacher, manifest.classes, request)


def _twin(run: Run, student: EvalModel, images: Split) -> Contender | None:
    twin, manifest = Run(run.twin_folder), run.manifest()
    if not (twin.finished and twin.weights_file.exists()):
        return None
    model = _loaded_teacher(twin.as_teacher(), manifest, student.device)
    return Contender("the same network trained without attacks", model, images, Reading.of(manifest), ordinary=True)
