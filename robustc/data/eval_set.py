"""The images that a model is scored on: each picture once, and none that it has learned from."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from robustc.data.decode import copies_among, signed
from robustc.data.listing import Split
from robustc.preprocessing import Preprocessing
from robustc.recipe.schema import is_published


@dataclass(frozen=True)
class EvalSet:
    source: str
    given: Split  # decoded, and with any copies of training images marked
    warnings: list[str] = field(default_factory=list)
    split: str = "test"
    unfair: list[str] = field(default_factory=list)  # how they flatter, where leaving some out cannot mend that

    @cached_property
    def scored(self) -> Split:
        return self.given.take(np.flatnonzero(~self._left_out)) if self._left_out.any() else self.given

    @cached_property
    def left_out(self) -> Split:
        return self.given.take(np.flatnonzero(self._left_out))

    @cached_property
    def repeated(self) -> np.ndarray:
        """Each new image that repeats an earlier one and its label. A published set is left as others quote it."""
        again = np.zeros(len(self.given), bool)
        if not is_published(self.source):
            groups = copies_among([signed(self.given, Preprocessing())])
            again = np.ones_like(again)
            again[np.unique(np.stack([groups, self.given.labels], 1), axis=0, return_index=True)[1]] = False
        return again if self.given.repeats is None else again & ~self.given.repeats

    @cached_property
    def _left_out(self) -> np.ndarray:
        """If the model has learned from them all, they are scored, and the verdict says so."""
        learned = self.given.repeats
        return self.repeated if learned is None or learned.all() else self.repeated | learned
