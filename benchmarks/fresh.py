"""An evaluation takes up the attacks that an earlier one finished, which would flatter any timing of it."""

from contextlib import AbstractContextManager
from unittest import mock

from robustc.evaluation.bookmark import Bookmark


def forgetting_earlier_attacks() -> AbstractContextManager[object]:
    return mock.patch.object(Bookmark, "read", return_value=None)
