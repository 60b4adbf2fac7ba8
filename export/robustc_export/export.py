"""`robustc export`: make the files, attack and time them, and only then move them into the run's export folder."""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from robustc.attacks.catalog import named_attack
from robustc.data.for_model import load_training_images
from robustc.data.splits import Split
from robustc.errors import InputError
from robustc.evaluation.eval_model import from_classifier
from robustc.evaluation.evaluate import images_for
from robustc.evaluation.export_table import ExportTable, FileRow, StudentRow, Timing
from robustc.evaluation.page import refresh_page
from robustc.evaluation.request import at_least, choice, read_request
from robustc.evaluation.statistics import commonest, share
from robustc.evaluation.suite import measuring
from robustc.evaluation.thresholds import Thresholds
from robustc.files import check_writable
from robustc.hardware import describe, pick_device
from robustc.manifest import FORMAT
from robustc.models.store import load_student
from robustc.runs import Run, open_run
from robustc_export.eager import TorchRuntime
from robustc_export.exporter import Exporter, Product
from robustc_export.gate import Gate
from robustc_export.runtime import Runtime
from robustc_export.targets import TARGETS
from robustc_export.targets.base import PRECISIONS
from robustc_export.timing import THROUGHPUT_BATCH, time_runtimes

_TRAINING_IMAGES = 2048  # for calibration and any fine-tune


def export_run(
    path: str | os.PathLike[str] | None,
    *,
    trt: bool,
    precision: str | Sequence[str],
    max_drop: float,
    limit: int | None,
    data: str | os.PathLike[str] | None,
    suite: str,
    device: str,
    least: Thresholds,
) -> dict[str, Any]:
    names = [part for name in ([precision] if isinstance(precision, str) else precision) for part in name.split(",")]
    precisions = list(dict.fromkeys(choice("--precision", name, PRECISIONS) for name in names)) or ["fp32"]
    at_least(1, limit=limit)
    least.check()
    if not 0 <= max_drop <= 100:
        raise InputError(f"--max-drop is in points of accuracy, from 0 to 100, not {max_drop}.")
    targets = [TARGETS[name] for name in (("onnx", "tensorrt") if trt else ("onnx",))]
    for target in targets:
        target.check(precisions, device)
    run = open_run(path)
    manifest, where = run.manifest(), pick_device(device)
    check_writable(run.export_folder, "Copy the run to a folder that can.")
    request = read_request(manifest.threat, suite)
    request = replace(request, attacks=(*request.attacks, named_attack("transfer-pgd")))

    with run.locked(), measuring(where):
        student = from_classifier(load_student(run), manifest.weights_sha256, where)
        student = replace(student, victim=replace(student.victim, source=student.victim.guide))
        source, images, warnings = images_for(manifest, data, limit)
        train = None
        if "int8" in precisions:
            train, about_calibration = load_training_images(source, manifest, _TRAINING_IMAGES, scored=images)
            warnings += about_calibration
        gate = Gate(student, manifest, images, request, max_drop)
        scratch = run.path / ".export.partial"
        try:
            exporter = Exporter(scratch, gate, train, device)
            products = [product for name in precisions for product in exporter.make(name, targets)]
            eager = TorchRuntime(run, device)
            timing = _time(eager, products, images)
            earlier = _publish(run, products)
            problems = [
                f"{row.path}: {shortfall}."
                for row in (product.row for product in products)
                if row.clean is not None and row.robust is not None
                for shortfall in least.shortfalls(row.clean, row.robust)
            ]
            table = ExportTable(
                format=FORMAT,
                folder=str(run.export_folder),
                weights_sha256=manifest.weights_sha256,
                images=len(images),
                data=images.fingerprint,
                norm=request.threat.norm,
                eps=request.threat.eps,
                suite=request.suite,
                max_drop=max_drop,
                trivial=share(commonest(images.labels), len(images)),
                device=describe(where),
                throughput_batch=THROUGHPUT_BATCH,
                reference=StudentRow(
                    runtime=eager.name, bytes=run.weights_file.stat().st_size, **dict(gate.reference), **dict(timing)
                ),
                files=[product.row for product in products],
                problems=problems,
                passed=not problems and all(product.row.passed is not False for product in products),
                warnings=warnings,
                earlier_files=earlier,
            )
            table.write(run.export_file)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        refresh_page(run)
    return table.as_dict()


def _time(student: Runtime, products: list[Product], images: Split) -> Timing:
    """Put each file's timing in its row, and return the student's."""
    runnable = [(product, product.runtime) for product in products if product.runtime]
    pixels = images.images[:THROUGHPUT_BATCH].transpose(0, 3, 1, 2).astype(np.float32) / 255
    own, *timings = time_runtimes([student, *(runtime for _, runtime in runnable)], pixels)
    for (product, _), timing in zip(runnable, timings, strict=True):
        product.row = product.row.model_copy(update=dict(timing))
    return own


def _publish(run: Run, products: list[Product]) -> list[FileRow]:
    """Move the files into the export folder, and return the rows of the earlier ones that are still there."""
    earlier: dict[str, FileRow] = {}
    with suppress(InputError):  # a damaged table is written anew
        rows = ExportTable.read(run.export_file).every_file()
        earlier = {row.path: row for row in rows if (run.export_folder / row.path).exists()}
    run.export_folder.mkdir(exist_ok=True)
    for product in products:
        path, row = product.path, product.row
        # A file that failed never takes the place of one that passed.
        if row.passed is False and row.path in earlier and earlier[row.path].passed:
            row.path = f"{path.stem}.failed{path.suffix}"
        product.target.move(path, run.export_folder / row.path)
        earlier.pop(row.path, None)
    return list(earlier.values())
