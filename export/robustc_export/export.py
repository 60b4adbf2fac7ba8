"""`robustc export`: make each file, attack it and move it into the run's export folder. Then time them all."""

import shutil
from dataclasses import replace
from typing import Any

import numpy as np

from robustc.accuracy import commonest, share
from robustc.data.for_model import load_training_images
from robustc.data.listing import Split
from robustc.evaluation.request import read_request
from robustc.evaluation.suite import measuring, strongest_possible
from robustc.hardware import describe, pick_device
from robustc.manifest import FORMAT
from robustc.models.formats.run import open_student
from robustc.models.images import images_for
from robustc.models.origins import origins_of
from robustc.report.export_table import ExportTable, StudentRow, Timing
from robustc.report.save import refresh_page
from robustc_export.bundle.web_runtime import web_runtime
from robustc_export.bundle.write import write_bundle
from robustc_export.eager import EagerRuntime
from robustc_export.exporter import Exporter
from robustc_export.folder import ExportFolder
from robustc_export.gate import Gate
from robustc_export.order import Order
from robustc_export.runtime import Runtime
from robustc_export.targets import target_of
from robustc_export.timing import THROUGHPUT_BATCH, time_runtimes
from robustc_export.to_onnx import to_onnx

_TRAINING_IMAGES = 2048  # for calibration and any fine-tune
_UNFINISHED = "The export stopped early, so some files may be missing and none is timed. Export again."


def export_run(order: Order) -> dict[str, Any]:
    run, manifest, device, where = order.run, order.manifest, order.device, pick_device(order.device)
    request = read_request(manifest.threat, order.suite)
    if order.bundle:
        web_runtime()  # if it cannot be had, that is better known now

    with run.locked(), measuring(where):
        given = images_for(manifest, order.data, order.limit)
        source, images, warnings, train = given.source, given.scored, list(given.warnings), None
        if "int8" in order.precisions:
            train, images, about_calibration = load_training_images(source, manifest, _TRAINING_IMAGES, scored=images)
            warnings += about_calibration
        student = open_student(run, where)
        assert student.classifier is not None
        graph = to_onnx(student.classifier)
        for each in order.targets:
            each.check_graph(graph)
        # Its files are also attacked through it, so it gets that attack too.
        student, request = strongest_possible(replace(student, source=student.gradients), images, request)
        gate = Gate(student, manifest, images, request, order.max_drop, order.least, given.unfair)
        eager, folder = EagerRuntime(student.logits, manifest, where), ExportFolder(run)

        def record(timing: Timing | None) -> ExportTable:
            table = _table(gate, folder, eager, timing, warnings)
            table.write(run.export_file)
            return table

        scratch = run.path / ".export.partial"
        exporter = Exporter(scratch, graph, gate, train, order)
        try:
            for name in order.precisions:
                for each in order.targets:
                    row = exporter.make(name, each)
                    folder.take(scratch / row.path, row)
                    record(None)
            table = record(_time(eager, folder, images, device))
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
            if folder.files:
                refresh_page(run, origins_of(run))
        if order.bundle:
            passed = [row.path for row in table.every_file() if row.passed and not gate.shortfalls(row)]
            written = write_bundle(run, manifest, passed)
            table.bundle = str(written) if written else None
            table.write(run.export_file)
    return table.as_dict()


def _table(gate: Gate, folder: ExportFolder, eager: Runtime, timing: Timing | None, warnings: list[str]) -> ExportTable:
    """With no `timing`, the export is still under way."""
    run, images, request = folder.run, gate.images, gate.request
    problems = [f"{row.path}: {shortfall}." for row in folder.files for shortfall in gate.shortfalls(row)]
    fit = [row for row in folder.files if row.passed]
    size = run.weights_file.stat().st_size
    return ExportTable(
        format=FORMAT,
        folder=str(run.export_folder),
        weights_sha256=gate.manifest.weights_sha256,
        images=len(images),
        data=images.fingerprint,
        norm=request.threat.norm,
        eps=request.threat.eps,
        suite=request.suite,
        max_drop=gate.max_drop,
        trivial=share(commonest(images.labels), len(images)),
        device=describe(gate.student.device),
        throughput_batch=THROUGHPUT_BATCH,
        reference=StudentRow(runtime=eager.name, bytes=size, **dict(gate.reference), **dict(timing or Timing())),
        files=folder.files,
        fastest=min(fit, key=lambda row: row.latency_ms or 0).path if fit and timing else None,
        bundle=None,
        problems=problems,
        passed=bool(timing) and all(row.passed is not False for row in folder.files),
        warnings=[*warnings, *folder.warnings, *[_UNFINISHED] * (timing is None)],
        earlier_files=list(folder.earlier.values()),
    )


def _time(student: Runtime, folder: ExportFolder, images: Split, device: str) -> Timing:
    """Put each file's timing in its row, and return the student's."""
    rows, runtimes = [row for row in folder.files if row.runtime], [student]
    for row in rows:
        target = target_of(path := folder.run.export_folder / row.path)
        runtimes.append(target.open(path, target.gate_device(row.precision, device)))
    pixels = images.images[:THROUGHPUT_BATCH].transpose(0, 3, 1, 2).astype(np.float32) / 255
    own, *timings = time_runtimes(runtimes, pixels)
    for row, timing in zip(rows, timings, strict=True):
        for key, value in timing:
            setattr(row, key, value)
    return own
