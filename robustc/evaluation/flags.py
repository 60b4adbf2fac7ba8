"""The flags that `evaluate` and `export` share, read without torch."""

from robustc.errors import InputError
from robustc.manifest import ThreatRecord
from robustc.norms import norm_of
from robustc.recipe.schema import norm_name
from robustc.recipe.values import choice, parse_number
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
