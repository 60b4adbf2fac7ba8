"""The arguments of `robustc.evaluate`, for a model of any kind."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from robustc.abstention import read_goal
from robustc.attacks.corruptions import LARGEST_THUMBNAIL
from robustc.console import eps_text
from robustc.evaluation.request import Request, at_least, read_norm, read_request
from robustc.evaluation.thresholds import Thresholds
from robustc.manifest import ThreatRecord
from robustc.models.model import Model
from robustc.models.stated import NOTHING, STATED, Stated, read_stated
from robustc.norms import DEFAULT_NORM, norm_of
from robustc.recipe.locate import Location, is_location
from robustc.recipe.values import choice
from robustc.report.records import Report
from robustc.suites import CUSTOM, DEFAULT_SUITE
from robustc.windows import command_line

_FOR_PHOTOS = {"linf": 4 / 255, "l2": 3.0}  # the budgets that ImageNet results are quoted at


@dataclass(frozen=True, kw_only=True)
class Options:
    data: Any = None  # a Location, or images in memory
    suite: str | None = None
    attacks: Sequence[str] = ()
    eps: float | str | None = None
    norm: str | None = None
    limit: int | None = None
    seed: int = 0
    transfer_from: Any = None  # this and the next two are anything that `open_model` takes
    baseline: Any = None
    fallback: Any = None
    strangers: Location | None = None
    sure: str | None = None
    teacher: str = "quick"
    device: str = "auto"
    batch_size: int | None = None
    out: Location | None = None
    corruptions: bool = False
    patch_size: float | None = None
    before_resize: bool = False
    least: Thresholds = field(default_factory=Thresholds)
    stated: Stated = NOTHING

    def request(self, model: Model | None) -> Request:
        """With no model yet, it still refuses what no model could do."""
        at_least(1, limit=self.limit, batch_size=self.batch_size)
        self.least.check()
        if self.sure is not None:
            read_goal(self.sure)
        threat, transfer = (model and model.threat) or self._usual_threat(model), self.transfer_from is not None
        request = read_request(threat, self.suite, self.attacks, self.norm, self.eps, self.seed, transfer)
        teacher = choice("--teacher", self.teacher, ("quick", "same", "skip"))
        request = replace(request, before_resize=self.before_resize, corruptions=self.corruptions, teacher=teacher)
        return request.with_patch_size(self.patch_size)

    def conclude(self, report: Report, repeatable: bool) -> None:
        """Add how to measure it again, if a command can, and whether it reaches the least accuracies."""
        report.transfer_from = None if self.transfer_from is None else _name(self.transfer_from)
        given = self.data, self.transfer_from, self.baseline, self.fallback
        if repeatable and all(it is None or is_location(it) for it in given):
            report.command = command_line(self._command(report))
        if self.least.given:
            assert report.verdict is not None
            report.problems = self.least.shortfalls(report.clean, report.robust, report.verdict)
            report.passed = not report.problems

    def _usual_threat(self, model: Model | None) -> ThreatRecord:
        norm = read_norm(self.norm or DEFAULT_NORM)
        small = model is None or min(model.preprocessing.shape) <= LARGEST_THUMBNAIL
        return ThreatRecord(norm=norm, eps=norm_of(norm).default_eps if small else _FOR_PHOTOS[norm])

    def _command(self, report: Report) -> list[str]:
        values = {
            "data": self.data and _from_here(report.data.source),
            "suite": None if report.suite == CUSTOM else self.suite or DEFAULT_SUITE,
            "attack": self.attacks if isinstance(self.attacks, str) else ",".join(self.attacks),
            "norm": report.norm,
            "eps": eps_text(report.norm, report.eps),
            "limit": self.limit,
            "seed": self.seed,
            "patch-size": self.patch_size,
            "transfer-from": self.transfer_from and _from_here(self.transfer_from),
            "baseline": self.baseline and _from_here(self.baseline),
            "fallback": self.fallback and _from_here(self.fallback),
            "strangers": self.strangers and _from_here(self.strangers),
            "sure": self.sure,
        }
        switches = ["--corruptions"] * self.corruptions + ["--before-resize"] * self.before_resize
        words = [word for flag, value in values.items() if value for word in (f"--{flag}", str(value))]
        return ["robustc", "evaluate", _from_here(report.model), *self.stated.flags, *words, *switches]


def read_options(arguments: dict[str, Any]) -> Options:
    """From those of a public function, by their names."""
    stated = read_stated(**{name: arguments.get(name) for name in STATED})
    return Options(stated=stated, **{it.name: arguments[it.name] for it in fields(Options) if it.name in arguments})


def _name(source: Any) -> str:
    return os.fspath(source) if is_location(source) else type(source).__name__


def _from_here(name: Location) -> str:
    path = Path(name)
    return str(path.relative_to(Path.cwd())) if path.is_relative_to(Path.cwd()) else os.fspath(name)
