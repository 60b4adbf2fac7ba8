"""The flags that `evaluate` and `export` share, read without torch."""

from typing import NamedTuple

from robustc.console import warn
from robustc.errors import InputError
from robustc.manifest import ThreatRecord
from robustc.norms import norm_of
from robustc.recipe.schema import norm_name
from robustc.recipe.values import choice, parse_number
from robustc.report.records import Verdict
from robustc.suites import DEFAULT_SUITE, SUITES


def read_suite(suite: str | None) -> str:
    return choice("--suite", suite or DEFAULT_SUITE, list(SUITES))


def at_least(least: int, **values: int | None) -> None:
    for name, value in values.items():
        if value is not None and value < least:
            raise InputError(f"--{name.replace('_', '-')} must be {least} or more, not {value}.")


def read_norm(text: str) -> str:
    try:
        return norm_name(text)
    except ValueError as error:
        raise InputError(f"--norm: {error}") from None


def read_threat(trained: ThreatRecord, norm: str | None, eps: float | str | None) -> ThreatRecord:
    norm = trained.norm if norm is None else read_norm(norm)
    if eps is None:
        if norm != trained.norm:
            raise InputError(f"The model was trained for {trained.norm}, so --norm {norm} needs an --eps too.")
        return trained
    try:
        radius = float(parse_number(eps))
    except ValueError as error:
        raise InputError(f"--eps: {error}") from None
    if not 0 <= radius < 1e6:
        raise InputError(f"--eps must be a finite number from 0 up, not {eps}.")
    if norm_of(norm).per_pixel and radius > 1:
        raise InputError(f"--eps: pixels run from 0 to 1, so {radius:g} is too much. Did you mean {radius:g}/255?")
    return ThreatRecord(norm=norm, eps=radius)


class Thresholds(NamedTuple):
    """`--min-clean` and `--min-robust`: the least accuracy that a CI job accepts."""

    clean: float | None = None
    robust: float | None = None

    def check(self) -> None:
        for name, least in self._asked():
            if not 0 <= least <= 100:
                raise InputError(f"--min-{name} is a percentage, from 0 to 100, not {least}.")
            if 0 < least < 1:
                warn(f"--min-{name} is a percentage, so this asks for {least:g}%. Did you mean {100 * least:g}?")

    @property
    def given(self) -> bool:
        return bool(self._asked())

    def shortfalls(self, clean: float, robust: float, verdict: Verdict) -> list[str]:
        measured = {"clean": clean, "robust": robust}
        trusted = {"clean": verdict.fair_sample, "robust": verdict.level != "doubtful"}
        return [
            f"its {name} accuracy is doubtful, for the reason in the warnings"
            for name, least in self._asked()
            if least and not trusted[name]
        ] + [
            f"its {name} accuracy, {measured[name]:g}%, is below --min-{name} {least:g}"
            for name, least in self._asked()
            if measured[name] < least
        ]

    def _asked(self) -> list[tuple[str, float]]:
        return [(name, least) for name, least in self._asdict().items() if least is not None]
