"""The images of a job, decoded and split."""

from dataclasses import dataclass, field

import numpy as np

from robustc.data.listing import Split
from robustc.files import content_key
from robustc.manifest import TODAY, DataRecord, Rules
from robustc.recipe.schema import Data

_MARKS = 128
_KEPT = ("image_column", "label_column", "class_level", "group")  # which it takes to list the source again


@dataclass(frozen=True)
class Dataset:
    classes: list[str]
    train: Split
    val: Split
    test: Split
    other: Split | None = None  # data.extra or data.unlabelled
    rules: Rules = TODAY
    white_level: float | None = None
    warnings: list[str] = field(default_factory=list)  # but for those about the test images, which evaluation gives
    also_seen: tuple[str, ...] = ()
    drew_test: bool = False  # the source has no test split of its own

    @property
    def image_size(self) -> int:
        return self.train.images.shape[1]

    @property
    def channels(self) -> int:
        return self.train.images.shape[3]

    @property
    def splits(self) -> dict[str, Split]:
        return {"train": self.train, "val": self.val, "test": self.test}

    @property
    def learned_from(self) -> list[Split]:
        return [self.train, self.val, *([self.other] if self.other else [])]

    @property
    def fingerprint(self) -> str:
        return content_key([self.classes, *(split.fingerprint for split in self.learned_from)])

    def pixel_statistics(self) -> tuple[list[float], list[float]]:
        """Mean and standard deviation of each channel, from a few million pixels."""
        rows = range(0, len(self.train), max(1, self.train.images.size // 10**7) | 1)
        pixels = np.stack([self.train.images[row] for row in rows]).reshape(-1, self.channels).astype(np.float32)
        mean, std = pixels.mean(0, dtype=np.float64) / 255, pixels.std(0, dtype=np.float64) / 255
        return mean.round(4).tolist(), std.clip(min=0.01).round(4).tolist()

    def counts(self, options: Data) -> dict[str, int]:
        other = {"extra" if options.extra else "unlabelled": self.other} if self.other else {}
        return {name: len(split) for name, split in (self.splits | other).items()}

    def record(self, options: Data) -> DataRecord:
        return DataRecord(
            source=options.source,
            rules=self.rules.number,
            split_seed=options.split_seed,
            val_size=options.val_size,
            fingerprint=self.fingerprint,
            test_fingerprint=self.test.fingerprint,
            training_marks=self.train.first(_MARKS).marks(),
            images=self.counts(options),
            options={key: str(value) for key in _KEPT if (value := getattr(options, key)) is not None},
            also_seen=list(self.also_seen),
        )
