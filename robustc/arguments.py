"""The public functions' arguments are checked against their annotations, so that a wrong one is refused by name."""

import functools
import inspect
import random
import sys
from collections.abc import Callable, Iterator, Set, ValuesView
from types import SimpleNamespace
from typing import Any, ParamSpec, TypeVar

from robustc.errors import InputError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def checked(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    @functools.wraps(function)
    def run(*args: Arguments.args, **keys: Arguments.kwargs) -> Result:
        bound, state = inspect.signature(function).bind(*args, **keys), random.getstate()
        bound.arguments = {name: _valid(function, name, value) for name, value in bound.arguments.items()}
        try:
            return function(*bound.args, **bound.kwargs)
        finally:
            random.setstate(state)  # rich draws from the host program's generator when it is imported

    return run


def _valid(function: Callable[..., Any], name: str, value: Any) -> Any:
    from pydantic import ConfigDict, TypeAdapter, ValidationError

    annotation = function.__annotations__[name]
    value = list(value) if isinstance(value, Iterator | Set | ValuesView) and annotation != "Any" else value
    kind = eval(annotation, function.__globals__, _heavy_types())  # our own source, as typing.get_type_hints does
    try:
        valid = TypeAdapter(kind, config=ConfigDict(arbitrary_types_allowed=True)).validate_python(value)
    except ValidationError:
        wanted, inside = annotation.replace("_Path", "path"), value if isinstance(value, list | tuple) else ()
        given = " of ".join([type(value).__name__, *sorted({type(each).__name__ for each in inside})])
        raise InputError(f"robustc.{function.__name__}: {name} takes {wanted}, not {given}.") from None
    return valid if isinstance(valid, int | float) else value


def _heavy_types() -> dict[str, Any]:
    """They are slow to import, and if one has not been, nothing is an instance of it."""

    def loaded(module: str, name: str) -> type:
        return getattr(sys.modules.get(module), name, SimpleNamespace)

    return {
        "Module": loaded("torch.nn", "Module"),
        "Image": loaded("PIL.Image", "Image"),
        "ndarray": loaded("numpy", "ndarray"),
    }
