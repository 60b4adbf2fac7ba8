"""Writing each file into a scratch folder and putting it to the gate. Each gets a row of export.json."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx

from robustc.console import say
from robustc.data.listing import Split
from robustc.report.export_table import FileRow, Int8Try
from robustc_export.card import metadata
from robustc_export.description import gate_note
from robustc_export.gate import Gate
from robustc_export.order import Order
from robustc_export.recovery import Candidate, calibration_pixels, candidates
from robustc_export.targets.base import Int8, Int8Rules, Source, Target
from robustc_export.to_onnx import to_onnx


class Exporter:
    def __init__(self, folder: Path, graph: onnx.ModelProto, gate: Gate, train: Split | None, order: Order) -> None:
        self.folder, self.graph, self.gate, self.train, self.order = folder, graph, gate, train, order
        self._ladders: dict[Int8Rules, tuple[Candidate, Iterator[Candidate]]] = {}

    def make(self, precision: str, target: Target) -> FileRow:
        """The file is left in the scratch folder. At INT8, ever costlier ones are tried until one passes."""
        say(f"Exporting {target.file_name(precision)}.")
        carried = metadata(self.gate.manifest, precision) | {"gate": gate_note(None, [])}
        if precision != "int8":
            halved = precision == "fp16" and not target.halves_itself
            return self._judged(target, Source(precision, self._half_graph if halved else self.graph, carried))
        tries, rules = [], target.int8_rules(self.order.full_range)
        carried["full_range"] = str(rules.full_range).lower()
        for each in self._candidates(rules):
            int8 = Int8(self._calibration, each.float_layers, each.fine_tuned, each.model)
            row = self._judged(target, Source(precision, each.source, carried, int8))
            row.float_layers, row.fine_tuned = len(each.float_layers), each.fine_tuned
            tries.append(Int8Try(**row.model_dump(include=set(Int8Try.model_fields))))
            row.tries = tries
            # No other rounding would make it load, or make up for what the student lacks.
            if row.passed is not False or row.runtime is None or self.gate.shortfalls(self.gate.reference):
                break
            say(f"INT8 try {len(tries)}: {'; '.join(row.problems)}.")
        return row

    @cached_property
    def _half_graph(self) -> onnx.ModelProto:
        assert self.gate.student.classifier is not None
        return to_onnx(self.gate.student.classifier, half=True)

    @cached_property
    def _calibration(self) -> np.ndarray:
        assert self.train is not None
        return calibration_pixels(self.gate.student, self.train, self.gate.request.threat)

    def _candidates(self, rules: Int8Rules) -> Iterator[Candidate]:
        """A target starts from the one that the last target with the same rules ended on."""
        assert self.train is not None
        if rules in self._ladders:
            reached, rest = self._ladders[rules]
            yield reached
        else:
            student, threat = self.gate.student, self.gate.request.threat
            rest = candidates(self.graph, self._calibration, student, self.train, threat, rules)
        for candidate in rest:
            self._ladders[rules] = candidate, rest
            yield candidate

    def _judged(self, target: Target, source: Source) -> FileRow:
        path = self.folder / target.file_name(source.precision)
        target.write(source, path)
        verdict = self.gate.judge(target, path, target.gate_device(source.precision, self.order.device))
        target.annotate(path, source.metadata | {"gate": gate_note(verdict.passed, verdict.problems)})
        found = verdict.model_dump(exclude_unset=True)
        row = FileRow(path=path.name, precision=source.precision, bytes=target.size(path), **found)
        if (about := target.describe(path)).built_with:
            row.built_with, row.runs_on = about.built_with, about.runs_on
        return row
