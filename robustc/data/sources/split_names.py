"""What people call their splits, in the names of folders and files and in the cells of tables."""

import re
from collections.abc import Iterable

_PLAIN_NAMES = {"train": "train|training", "val": "val|valid|validation", "test": "test|testing"}
_NAMES = _PLAIN_NAMES | {"val": "val|valid|validation|validate|dev", "spare": "eval|evaluation|holdout"}


def plain_split(name: str) -> str | None:
    """`train`, `val` or `test`, if that is all that the name says."""
    return next((part for part, words in _PLAIN_NAMES.items() if re.fullmatch(words, name.lower())), None)


def split_in(name: str) -> str | None:
    """The split that a name such as `training_set`, `seg_test` or `train2017` speaks of. `eval` is a spare."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    found = [
        part
        for part, names in _NAMES.items()
        if any(re.fullmatch(f"({names})(set|data|images)?", word) for word in words)
    ]
    return found[0] if len(found) == 1 else None


def is_flag(column: str) -> str | None:
    """The split whose rows a column such as fastai's `is_valid` marks."""
    return split_in(column) if re.match(r"(?i:is)([-_ ]|[A-Z][a-z])", column) else None


def role_of_spare(parts: Iterable[str | None]) -> str | None:
    """It stands in for the held-out split that is missing."""
    present = set(parts)
    return next((part for part in ("test", "val") if part not in present), None)
