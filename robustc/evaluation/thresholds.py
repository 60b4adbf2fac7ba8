"""`--min-clean` and `--min-robust`: the least accuracy that a CI job accepts."""

from typing import NamedTuple

from robustc.console import warn
from robustc.errors import InputError
from robustc.report.records import Verdict


class Thresholds(NamedTuple):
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
