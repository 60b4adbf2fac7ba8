"""The arguments of `robustc.evaluate`, for a model of any kind."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from robustc.console import eps_text
from robustc.data.images import Reading
from robustc.evaluation.baseline import OtherModel
from robustc.evaluation.report import Report
from robustc.evaluation.request import CUSTOM, Request, at_least, read_request
from robustc.evaluation.thresholds import Thresholds
from robustc.manifest import ThreatRecord

Location = str | os.PathLike[str]


@dataclass(frozen=True)
class Options:
    data: Any = None  # a Location, or images in memory
    suite: str | None = None
    attacks: Sequence[str] = ()
    eps: float | str | None = None
    norm: str | None = None
    limit: int | None = None
    seed: int = 0
    transfer_from: "Location | OtherModel | None" = None  # a Location is a run, or the word `teacher`
    teacher: str = "quick"
    device: str = "auto"
    batch_size: int | None = None
    out: Location | None = None
    corruptions: bool = False
    patch_size: float | None = None
    before_resize: bool = False
    baseline: OtherModel | None = None
    least: Thresholds = field(default_factory=Thresholds)
    hints: Sequence[str] = ()  # the flags that describe a foreign model, for the report's command

    @property
    def transfer_name(self) -> str | None:
        source = self.transfer_from
        return None if source is None else os.fspath(source) if is_location(source) else source.name  # type: ignore[union-attr, arg-type]

    def request(self, trained: ThreatRecord, reading: Reading | None = None) -> Request:
        at_least(1, limit=self.limit, batch_size=self.batch_size)
        self.least.check()
        transfer = self.transfer_from is not None
        request = read_request(trained, self.suite, self.attacks, self.norm, self.eps, self.seed, transfer)
        stored = reading if self.before_resize else None
        return replace(request, before_resize=stored, corruptions=self.corruptions).with_patch_size(self.patch_size)

    def conclude(self, report: Report, repeatable: bool = True) -> None:
        """Add how to measure it again, if a command can, and whether it reaches the least accuracies."""
        report.transfer_from = self.transfer_name
        if repeatable and (self.data is None or is_location(self.data)):
            report.command = shlex.join(self._command(report))
        if self.least.given:
            report.problems = self.least.shortfalls(report.clean, report.robust, report.doubtful)
            report.passed = not report.problems

    def _command(self, report: Report) -> list[str]:
        named = [self.attacks] if isinstance(self.attacks, str) else self.attacks
        values = {
            "data": self.data and _from_here(report.data.source),
            "suite": None if report.suite == CUSTOM else self.suite or "standard",
            "attack": ",".join(named),
            "norm": report.norm,
            "eps": eps_text(report.norm, report.eps),
            "limit": self.limit,
            "seed": self.seed,
            "patch-size": self.patch_size,
            "transfer-from": self.transfer_name and _from_here(self.transfer_name),
            "baseline": self.baseline and _from_here(self.baseline.name),
        }
        switches = ["--corruptions"] * self.corruptions + ["--before-resize"] * self.before_resize
        words = [word for flag, value in values.items() if value for word in (f"--{flag}", str(value))]
        return ["robustc", "evaluate", _from_here(report.model), *self.hints, *words, *switches]


def is_location(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _from_here(name: str) -> str:
    path = Path(name)
    return str(path.relative_to(Path.cwd())) if path.is_relative_to(Path.cwd()) else name
