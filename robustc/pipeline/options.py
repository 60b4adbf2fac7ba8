"""The arguments of `robustc.evaluate`, for a model of any kind. They are checked before torch is imported."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from robustc.abstention import NO_THRESHOLD, read_goal
from robustc.attacks.names import read_names
from robustc.console import eps_text
from robustc.devices import read_device
from robustc.errors import InputError
from robustc.evaluation.flags import Thresholds, at_least, read_norm, read_suite, read_threat
from robustc.kinds import OTHER, TEACHER, card_of, kind_of
from robustc.manifest import Manifest, ThreatRecord
from robustc.models.stated import NOTHING, STATED, Stated, read_stated
from robustc.norms import DEFAULT_NORM, norm_of
from robustc.recipe.locate import Location, existing, find_source, find_test_source, is_location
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

    def check(self, source: Any) -> None:
        """Refuse what does not suit that model, which is not opened."""
        beside = [each for each in (self.transfer_from, self.fallback) if each != TEACHER]
        others, card = [kind_of(each) for each in (self.baseline, *beside) if each is not None], card_of(source)
        read_threat(card.threat if card else self.usual_threat(), self.norm, self.eps)
        for flag in ("sure", "fallback", "strangers"):
            if getattr(self, flag) is not None and not (card and card.abstention):
                raise InputError(f"--{flag}: {NO_THRESHOLD}")
        if card is None and self.data is None:
            raise InputError("Only robustc's own models know their test images. Give them with --data FOLDER.")
        if card and self.stated.flags and OTHER not in others:
            raise InputError(f"{self.stated.flags[0]} describes a model that robustc did not train. Leave it out.")
        if isinstance(card, Manifest) and self.data is None:
            find_test_source(card.data.source, None)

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

    def usual_threat(self, small: bool = True) -> ThreatRecord:
        """For a model that states none."""
        norm = read_norm(self.norm or DEFAULT_NORM)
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
    """From those of a public function, by their names. What no model could do is refused."""
    stated = read_stated(**{name: arguments.get(name) for name in STATED})
    given = {it.name: arguments[it.name] for it in fields(Options) if it.name in arguments}
    options = Options(stated=stated, least=Thresholds(arguments.get("min_clean"), arguments.get("min_robust")), **given)
    at_least(1, limit=options.limit, batch_size=options.batch_size)
    at_least(0, seed=options.seed)
    read_suite(options.suite)
    read_names(options.attacks)
    read_device(options.device)
    options.least.check()
    if options.sure is not None:
        read_goal(options.sure)
    if options.strangers is not None:
        existing(options.strangers)
    if is_location(options.data):
        find_source(options.data)
    if (area := options.patch_size) is not None and not 0 < area <= 1:
        cure = f"Did you mean {area / 100:g}?" if 1 < area <= 100 else "Give one like 0.05."
        raise InputError(f"--patch-size is a share of the image's area, above 0 and up to 1, not {area:g}. {cure}")
    return replace(options, teacher=choice("--teacher", options.teacher, ("quick", "same", "skip")))


def _name(source: Any) -> str:
    return os.fspath(source) if is_location(source) else type(source).__name__


def _from_here(name: Location) -> str:
    path = Path(name)
    return str(path.relative_to(Path.cwd())) if path.is_relative_to(Path.cwd()) else os.fspath(name)
