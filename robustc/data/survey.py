"""`robustc data`: what a source holds, read exactly as training would read it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from robustc.data.dataset import Dataset
from robustc.data.findings import about_conflicts, about_test_images, duplicates, in_conflict
from robustc.data.images import ImageFile
from robustc.data.load import readable_dataset
from robustc.data.sources.kinds import read_source
from robustc.errors import some_of
from robustc.manifest import TODAY
from robustc.recipe.schema import Data

_UNEVEN, _FEW = 10, 10  # the largest class over the smallest; training images of a class
_WIDE = 1.6  # past 3:2, so that ordinary photos draw no warning


@dataclass(frozen=True)
class Survey:
    options: Data
    data: Dataset
    unreadable: dict[ImageFile, str]

    @classmethod
    def of(cls, options: Data) -> "Survey":
        return cls(options, *readable_dataset(read_source(options), options, TODAY, search=True))

    def summary(self) -> dict[str, Any]:
        data, groups = self.data, duplicates(self.data)
        counts = {part: np.bincount(it.labels, minlength=len(data.classes)) for part, it in data.splits.items()}
        sizes = np.concatenate([split.signatures["size"] for split in data.splits.values()])
        by_area = sizes[np.argsort(sizes.prod(1))][[0, len(sizes) // 2, -1]].tolist()
        return {
            "source": self.options.source,
            "classes": data.classes,
            "splits": data.counts(self.options),
            "class_counts": {part: each.tolist() for part, each in counts.items()},
            "image_size": data.image_size,
            "sizes": dict(zip(("smallest", "median", "largest"), by_area, strict=True)),
            "duplicates": sum(len(group) - 1 for group in groups),
            "test_duplicates": int(data.test.repeats.sum()),
            "label_conflicts": sum(map(in_conflict, groups)),
            "copies": [[self._described(*image) for image in group] for group in groups],
            "unreadable": {str(file): reason for file, reason in self.unreadable.items()},
            "warnings": data.warnings
            + about_test_images(data.test, data.classes)
            + self._own_warnings(sizes)
            + self._about_counts(counts),
        }

    def _described(self, part: str, row: int, label: int) -> dict[str, str]:
        split = self.data.splits[part]
        name = split.name_of(row, part) if split.files is None else str(split.files[row])
        return {"image": name, "split": part, "class": self.data.classes[label]}

    def _about_counts(self, counts: dict[str, np.ndarray]) -> list[str]:
        found, names, train = [], np.array(self.data.classes, object), counts["train"]
        if unwatched := names[(counts["val"] == 0) & (train > 0)].tolist():
            found.append(
                f"There are no validation images of {some_of(unwatched)}, so training cannot watch them. Add some."
            )
        if few := names[(train > 0) & (train < _FEW)].tolist():
            found.append(f"There are under {_FEW} training images of {some_of(few)}, too few to learn from. Add more.")
        least = np.where(train, train, train.max()).argmin()
        if train.max() >= _UNEVEN * train[least]:
            found.append(
                f"{names[train.argmax()]} has {train.max() / train[least]:.0f} times the training images of "
                f"{names[least]}, so the overall accuracy hides the small classes. Add images, or set "
                "data.balance=true and read each class's figure."
            )
        return found

    def _own_warnings(self, sizes: np.ndarray) -> list[str]:
        found, stretch = [], np.median(sizes.max(1) / sizes.min(1))
        if self.unreadable:
            listed = some_of(sorted(f"{file} ({reason})" for file, reason in self.unreadable.items()))
            found.append(f"These images cannot be read, and training would refuse them: {listed}.")
        conflicts = [group for group in duplicates(self.data) if in_conflict(group)]
        if conflicts and (text := about_conflicts(conflicts, self.data)) not in self.data.warnings:
            found.append(text)
        if self.options.fit == "crop" and stretch > _WIDE:
            found.append(
                f"Cropping to a square cuts off {1 - 1 / stretch:.0%} of a typical image. "
                "If the ends matter, set data.fit=pad or data.fit=squash."
            )
        return found
