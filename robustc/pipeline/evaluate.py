"""`robustc evaluate`, and the same at the end of training: open the model, load its images, evaluate, write."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from robustc.abstention import with_goal
from robustc.attacks.corruptions import LARGEST_THUMBNAIL
from robustc.console import say
from robustc.data.decode import decoded
from robustc.data.eval_set import EvalSet
from robustc.data.findings import about_test_images
from robustc.data.listing import Split
from robustc.data.split import sampled
from robustc.data.strangers import load_strangers
from robustc.errors import InputError
from robustc.evaluation.evaluate import evaluate
from robustc.evaluation.request import Request, read_request
from robustc.evaluation.suite import measuring
from robustc.fallback import open_fallback
from robustc.files import check_writable
from robustc.kinds import OTHER, TEACHER, kind_of
from robustc.manifest import Manifest
from robustc.models.adapt import on_the_same_pixels
from robustc.models.formats.run import named_teacher, open_student, open_teacher
from robustc.models.images import Listed, list_images, load_images
from robustc.models.model import Model
from robustc.models.origins import origins_of
from robustc.models.stated import NOTHING
from robustc.open_model import open_model
from robustc.pipeline.job import Job
from robustc.pipeline.options import Options
from robustc.recipe.locate import Location, absolute, is_location
from robustc.report.headline import why_aside
from robustc.report.records import Report
from robustc.report.save import write_report
from robustc.runs import Run

REPORTS = Path("reports")


def evaluate_source(source: Any, options: Options) -> Report:
    """What the user has stated is for the model or, if that is robustc's own, for those set beside it."""
    stated, listed = options.stated, None
    if kind_of(source) == OTHER:
        _request(options, None)  # bad attacks and data are refused before a download
        if is_location(options.data):
            listed = list_images(options.data, options.limit, stated.preprocessing, stated.classes)
    return evaluate_model(open_model(source, stated, options.device), options, listed)


def evaluate_model(model: Model, options: Options, listed: Listed | None = None) -> Report:
    """The report is written, and its `page` is among its keys."""
    _request(options, model)
    folder = _report_folder(options.out or _usual_folder(model), model.run)
    card = model.card and model.card.model_copy(update={"abstention": with_goal(model.card.abstention, options.sure)})
    model = replace(model, card=card, chosen_batch_size=options.batch_size)
    with measuring(model.device):
        model, images = load_images(model, options.data, options.limit, listed)
        baseline = _twin(model) if options.baseline is None else _beside(model, options.baseline, options)
        if options.transfer_from is not None:
            model = model.with_source(_transfer_source(model, images, options))
        given = load_strangers(absolute(options.strangers), model.preprocessing) if options.strangers else None
        request, strangers = _request(options, model), _new_strangers(model, given, options)
        teacher = None if request.teacher == "skip" else _teacher(model)
        report = evaluate(model, images, request, baseline, teacher, strangers, _fallback(model, images, options))
    options.conclude(report, repeatable=not model.in_memory)
    aside = "its threshold is not the model's own" if options.sure else why_aside(report, folder, model.card)
    return _written(report, model, folder, None if options.out else aside)


def evaluate_new_run(run: Run, job: Job) -> None:
    data, recipe, device = job.data, job.recipe, job.execution.device
    wanted = recipe.evaluate
    on_test = wanted.split == "test"
    options = Options(suite=wanted.suite, limit=wanted.limit, strangers=recipe.data.strangers)
    given = sampled(data.test if on_test else data.val, wanted.limit, run.manifest().data.source)
    warnings = about_test_images(given, data.classes, whole=len(given) == len(data.test)) if on_test else []
    with measuring(device):
        model = open_student(run, device)
        images = EvalSet(run.manifest().data.source, given, warnings, wanted.split)
        strangers = _new_strangers(model, job.strangers, options)
        report = evaluate(model, images, _request(options, model), _twin(model), _teacher(model), strangers)
    options.conclude(report, repeatable=on_test)
    _written(report, model, run, None)


def _request(options: Options, model: Model | None) -> Request:
    small = model is None or min(model.preprocessing.shape) <= LARGEST_THUMBNAIL
    threat, transfer = (model and model.threat) or options.usual_threat(small), options.transfer_from is not None
    request = read_request(threat, options.suite, options.attacks, options.norm, options.eps, options.seed, transfer)
    more = {name: getattr(options, name) for name in ("before_resize", "corruptions", "teacher")}
    return replace(request, **more).with_patch_size(options.patch_size)


def _written(report: Report, model: Model, folder: Run, aside: str | None) -> Report:
    origins = origins_of(model.run) if model.run else [model.origin] if model.origin else []
    return report.model_copy(update={"page": str(write_report(report, folder, model.run, origins, aside))})


def _usual_folder(model: Model) -> Path:
    if model.run:
        return model.run.path
    path = Path(model.name)
    return (
        path.with_name(f"{path.name}.report") if path.is_absolute() else REPORTS / re.sub(r"[^\w.-]+", "-", model.name)
    )


def _report_folder(out: Location, own: Run | None) -> Run:
    folder = Run(absolute(out))
    if folder.is_run and (own is None or folder.path != own.path):
        raise InputError(f"{out} is another model's run folder, with its own report. Choose another --out.")
    check_writable(folder.path, "Choose a folder for the report with --out.")
    return folder


def _beside(model: Model, source: Any, options: Options) -> Model:
    return open_model(source, options.stated if model.card else NOTHING, options.device)


def _transfer_source(model: Model, images: EvalSet, options: Options) -> Model:
    if options.transfer_from == TEACHER:
        return named_teacher(model.card, "--transfer-from", model.device)
    return on_the_same_pixels(_beside(model, options.transfer_from, options), images.scored, model.classes)


def _fallback(model: Model, images: EvalSet, options: Options) -> tuple[Model, Split] | None:
    if options.fallback is None:
        return None
    assert model.card
    fallback = open_fallback(options.fallback, model.card, options.device, options.stated)
    return fallback, decoded(Split(images.scored.originals, images.scored.labels), fallback.preprocessing)


def _new_strangers(model: Model, given: Split | None, options: Options) -> Split | None:
    """Without those that the model's sureness was fitted against."""
    if given is None:
        return None
    assert model.card and model.card.abstention
    if not (new := given.take(np.flatnonzero(~np.isin(given.marks(), model.card.abstention.strangers)))):
        raise InputError(f"The model has learned from every image in {options.strangers}. Give more strangers.")
    return new.first(options.limit)


def _teacher(model: Model) -> Model | None:
    if not (model.run and isinstance(card := model.card, Manifest) and card.teacher):
        return None
    try:
        return open_teacher(card.teacher, card, model.device)
    except InputError:
        say(f"The teacher is no longer at {card.teacher.weights}, so the report leaves it out.")
        return None


def _twin(model: Model) -> Model | None:
    if not (model.run and (twin := Run(model.run.twin_folder)).finished and twin.weights_file.exists()):
        return None
    return replace(open_student(twin, model.device), title="the same network trained without attacks")
