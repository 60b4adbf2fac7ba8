"""The kinds of value in a recipe, read as people type them."""

import re
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from robustc.errors import InputError, near_match


class Strict(BaseModel):
    """A section of a recipe: frozen, with unknown keys refused."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, str_strip_whitespace=True, use_attribute_docstrings=True
    )


def parse_number(value: Any) -> Any:
    """Read `8/255` and `5e-4`. Values that are not text are left to pydantic."""
    if not isinstance(value, str):
        return value
    top, slash, bottom = value.partition("/")
    try:
        return float(top) / float(bottom) if slash else float(top)
    except (ValueError, ZeroDivisionError):
        raise ValueError(f"'{value[:40]}' is not a number. Write it like 0.03, 5e-4 or 8/255.") from None


def bare(name: str) -> str:
    """A name without the capitals and separators that people vary."""
    return re.sub(r"[\s_-]", "", name.lower())


def canonical(value: Any, names: Iterable[str]) -> str:
    known = {bare(name): name for name in names}
    if bare(str(value)) not in known:
        raise ValueError(f"'{str(value)[:40]}' is not known. {near_match(str(value), known.values())}")
    return known[bare(str(value))]


def one_of(*names: str) -> BeforeValidator:
    return BeforeValidator(lambda value: canonical(value, names))


Number = Annotated[float, BeforeValidator(parse_number)]
Positive = Annotated[Number, Field(gt=0)]
Weight = Annotated[Number, Field(ge=0)]
Share = Annotated[Number, Field(ge=0, le=1)]
Count = Annotated[int, BeforeValidator(parse_number), Field(ge=1, le=10**9)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]


def choice(flag: str, value: str, known: Sequence[str]) -> str:
    try:
        return canonical(value, known)
    except ValueError as error:
        raise InputError(f"{flag}: {error}") from None
