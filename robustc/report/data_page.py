"""The page of `robustc data`: samples of each class as a model will see them, and the copies side by side."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from robustc.data.findings import duplicates, in_conflict
from robustc.data.images import from_array
from robustc.data.survey import Survey
from robustc.report.page import data_uri, template

_MOST_CLASSES, _SAMPLES, _MOST_SETS, _MOST_IN_A_SET, _LARGEST_SIDE = 100, 8, 60, 3, 224


def render_data_page(survey: Survey, summary: dict[str, Any]) -> str:
    data = survey.data

    def shown(part: str, row: int, label: int) -> dict[str, str]:
        split = data.splits[part]
        name = split.name_of(row, part)
        return {"picture": _jpeg(split.images[row]), "name": name, "split": part, "label": data.classes[label]}

    samples = [
        [shown("train", row, label) for row in np.flatnonzero(data.train.labels == label)[:_SAMPLES]]
        for label in range(min(len(data.classes), _MOST_CLASSES))
    ]
    groups = sorted(duplicates(data), key=lambda group: (not in_conflict(group), len({it[0] for it in group}) == 1))
    copies = [
        {"images": [shown(*image) for image in _unlike(group)], "count": len(group), "conflict": in_conflict(group)}
        for group in groups[:_MOST_SETS]
    ]
    title = Path(survey.options.source).name
    return template("data.html").render(summary, title=title, fit=survey.options.fit, samples=samples, shown=copies)


def _unlike(group: list[tuple[str, int, int]]) -> list[tuple[str, int, int]]:
    """A few of the copies, first one for each split and label."""
    firsts = {(part, label): (part, row, label) for part, row, label in group}
    return list(dict.fromkeys([*firsts.values(), *group]))[:_MOST_IN_A_SET]


def _jpeg(pixels: np.ndarray) -> str:
    image, file = from_array(pixels), io.BytesIO()
    image.thumbnail((_LARGEST_SIDE, _LARGEST_SIDE))
    image.save(file, "JPEG", quality=88)
    return data_uri(file.getvalue(), "image/jpeg")
