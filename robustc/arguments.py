"""The types that the public functions take, so that a wrong one is refused by name and not deep inside."""

import functools
import inspect
import numbers
import os
import random
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar, cast

from robustc.errors import InputError

Function = TypeVar("Function", bound=Callable[..., Any])


class Kind(NamedTuple):
    words: str
    fits: Callable[[Any], bool]

    def __or__(self, other: "Kind") -> "Kind":
        return Kind(f"{self.words} or {other.words}", lambda value: self.fits(value) or other.fits(value))


def _of(words: str, *types: Any) -> Kind:
    return Kind(words, lambda value: isinstance(value, types))


def _of_library(words: str, module: str, name: str) -> Kind:
    """If the library is not imported, nothing is an instance of its class."""
    return Kind(words, lambda value: module in sys.modules and isinstance(value, getattr(sys.modules[module], name)))


def list_of(kind: Kind) -> Kind:
    def fits(values: Any) -> bool:
        listed = isinstance(values, Iterable) and not isinstance(values, str | bytes | Mapping)
        return listed and (iter(values) is values or all(map(kind.fits, values)))  # looking would use an iterator up

    return Kind(f"a list, each {kind.words}", fits)


PATH, TEXT, MAPPING = _of("a path", str, os.PathLike), _of("a string", str), _of("a dict", Mapping)
WHOLE, NUMBER = _of("a whole number", numbers.Integral), _of("a number", numbers.Real)
MODULE, PICTURE = (
    _of_library("a torch module", "torch.nn", "Module"),
    _of_library("a Pillow image", "PIL.Image", "Image"),
)
ARRAY = _of_library("an array", "numpy", "ndarray")
MODEL, TEXTS = PATH | MODULE, TEXT | list_of(TEXT)
_BY_NAME = {
    **dict.fromkeys(("run", "out", "extend", "plot"), PATH),
    **dict.fromkeys(("model", "transfer_from", "baseline"), MODEL),
    **dict.fromkeys(("suite", "norm", "teacher", "device", "arch", "fit", "channels", "output"), TEXT),
    **dict.fromkeys(("methods", "attacks", "precision", "target"), TEXTS),
    **dict.fromkeys(("seeds", "seed", "limit", "batch_size"), WHOLE),
    **dict.fromkeys(("max_drop", "min_clean", "min_robust", "patch_size", "crop"), NUMBER),
    "eps": NUMBER | TEXT,
    "budgets": TEXT | list_of(NUMBER | TEXT),
    "overrides": MAPPING | TEXTS,
}


def checked(**kinds: Kind) -> Callable[[Function], Function]:
    """`kinds` are for the arguments whose name does not settle their kind. None passes wherever it is annotated."""

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)

        @functools.wraps(function)
        def run(*args: Any, **keys: Any) -> Any:
            for name, value in signature.bind(*args, **keys).arguments.items():
                kind = kinds.get(name) or _BY_NAME.get(name)
                optional = value is None and "None" in str(signature.parameters[name].annotation)
                if kind and not optional and not kind.fits(value):
                    raise InputError(f"robustc.{function.__name__}: {name} takes {kind.words}, not {_shown(value)}.")
            state = random.getstate()  # rich draws from the host program's generator when it is imported
            try:
                return function(*args, **keys)
            finally:
                random.setstate(state)

        return cast(Function, run)

    return decorate


def _shown(value: Any) -> str:
    inside = sorted({type(each).__name__ for each in value}) if isinstance(value, list | tuple) else []
    return type(value).__name__ + f" of {' and '.join(inside)}" * bool(inside)
