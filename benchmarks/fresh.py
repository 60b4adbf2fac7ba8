"""An evaluation takes up the attacks that an earlier one finished, which would flatter any measure of its cost.

python benchmarks/fresh.py evaluate RUN     # the robustc command, with none taken up
"""

from contextlib import AbstractContextManager
from unittest import mock

from robustc.cli.main import main
from robustc.evaluation.cache import CacheEntry


def forgetting_earlier_attacks() -> AbstractContextManager[object]:
    return mock.patch.object(CacheEntry, "read", return_value=None)


if __name__ == "__main__":
    with forgetting_earlier_attacks():
        main()
