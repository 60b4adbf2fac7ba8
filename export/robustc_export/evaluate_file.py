"""`robustc evaluate` for an exported file."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from robustc.attacks.catalog import named_attack
from robustc.errors import InputError
from robustc.evaluation.eval_model import quick_logits
from robustc.evaluation.evaluate import images_for, report_folder, with_source
from robustc.evaluation.measure import build_report
from robustc.evaluation.options import Options
from robustc.evaluation.pictures import pictures
from robustc.evaluation.report import Report
from robustc.evaluation.request import CUSTOM
from robustc.evaluation.save import headline_of, save_report, why_not_headline, why_unfair
from robustc.evaluation.suite import measuring, run_suite
from robustc.hardware import pick_device
from robustc.manifest import FORMAT, ModelCard
from robustc.models.store import load_student
from robustc.runs import Run
from robustc_export.description import CARD_KEY
from robustc_export.exported_file import ExportedFile
from robustc_export.runtime import Runtime
from robustc_export.targets import open_file


def evaluate_file(path: Path, options: Options) -> dict[str, Any]:
    runtime = open_file(path, options.device, shares_cores=True)
    card, run = _card(runtime, path), Run(path.parent.parent)
    at_home = run.is_run and run.manifest().weights_sha256 == card.weights_sha256
    if at_home:
        card = run.manifest()
    elif options.data is None and not card.data.source:
        raise InputError(f"{path} does not say where its test images are. Give them with --data.")
    request, where = options.request(card.threat, runtime.description.reading), pick_device(options.device)
    destination = report_folder(options.out or path.with_name(f"{path.name}.report"), None)

    with measuring(where):
        file = ExportedFile(runtime, path, card.model, where)
        student = quick_logits(load_student(run).to(where)) if at_home else None
        model = file.eval_model(student, str(at_home), options.batch_size)
        source, given, warnings = images_for(card, options.data, options.limit)
        images = given.without_repeats()
        baseline = options.baseline.on_its_own_terms(images, card.classes) if options.baseline else None
        if options.transfer_from is not None:
            model = with_source(model, card, options.transfer_from, images)
        elif student and request.suite != CUSTOM:
            request = replace(request, attacks=(*request.attacks, named_attack("transfer-pgd")))
        if model.victim.guide is None:
            request = request.without_gradients(file.why_not_rebuilt)
            warnings.append(
                f"Only black-box attacks ran, because {file.why_not_rebuilt}. They are weaker than gradient attacks, "
                "so the true robust accuracy is probably lower. Evaluate the file inside its run's export folder."
            )
        evaluation = run_suite(model, images, request)
        report = build_report(evaluation, request, card, str(path), source, given, baseline)
        shown = pictures(evaluation, None, card.classes, request)
    gradients = [name for name, used in (("its graph in PyTorch", file.rebuilt), ("the fp32 student", student)) if used]
    report.runtime, report.gradients = runtime.name, " and ".join(gradients) or None
    options.conclude(report)
    report.warnings += [*warnings, *filter(None, [runtime.description.failed_gate])]
    aside = None if options.out else _why_aside(report, destination, path, card)
    return save_report(report, shown, destination, None, aside)


def _card(runtime: Runtime, path: Path) -> ModelCard:
    try:
        card = ModelCard.model_validate_json(runtime.description.metadata.get(CARD_KEY, ""))
    except ValidationError:
        raise InputError(f"{path} has lost robustc's metadata. Export it again.") from None
    if card.format > FORMAT:
        raise InputError(f"{path} has format {card.format}, and this robustc reads up to {FORMAT}. Upgrade robustc.")
    return card


def _why_aside(report: Report, folder: Run, path: Path, card: ModelCard) -> str | None:
    """The folder is the file's own, so any report will do until there is a fair one of the file as it now is."""
    old = headline_of(folder, card)
    if old is None or folder.report_file.stat().st_mtime < path.stat().st_mtime:
        return None
    if not card.data.source:  # the file does not name its test images, so the first report's count as its own
        card = card.model_copy(update={"data": card.data.model_copy(update={"source": old.data.source})})
    return None if why_unfair(old, None, card) else why_not_headline(report, old, card)
