"""Figures made from predictions."""

import numpy as np

from robustc.accuracy import share
from robustc.report.records import Calibration, ClassFigures, ConfidenceBin

_CALIBRATION_BINS = 10


def calibration(confidences: np.ndarray, right: np.ndarray) -> Calibration:
    """The expected calibration error, in points, and the bins of a reliability diagram."""
    which = np.minimum((confidences * _CALIBRATION_BINS).astype(int), _CALIBRATION_BINS - 1)
    bins = [
        ConfidenceBin(
            images=int(members.sum()),
            confidence=round(100 * float(confidences[members].mean()), 2),
            accuracy=share(right[members].sum(), members.sum()),
        )
        for members in (which == number for number in np.unique(which))
    ]
    error = sum(each.images * abs(each.accuracy - each.confidence) for each in bins) / len(right)
    return Calibration(images=len(right), ece=round(error, 2), bins=bins)


def per_class(classes: list[str], labels: np.ndarray, correct: np.ndarray, standing: np.ndarray) -> list[ClassFigures]:
    totals, clean, robust = (np.bincount(labels[rows], minlength=len(classes)) for rows in (..., correct, standing))
    return [
        ClassFigures(name=name, images=int(total), clean=share(right, total), robust=share(held, total))
        for name, total, right, held in zip(classes, totals, clean, robust, strict=True)
        if total
    ]


def confusion(labels: np.ndarray, predictions: np.ndarray) -> list[list[int]]:
    """[true class, predicted class, images] for each pair that occurs; a full matrix of 1,000 classes would not do."""
    pairs, counts = np.unique(np.stack([labels, predictions], 1)[predictions >= 0], axis=0, return_counts=True)
    return np.column_stack([pairs, counts]).tolist()


def variance_gap(clean: np.ndarray, attacked: np.ndarray) -> float | None:
    """|V' - V| / V in percent, where V is the variance of each feature over the images, summed over the features."""
    before, after = clean.var(0, dtype=np.float64).sum(), attacked.var(0, dtype=np.float64).sum()
    return round(float(100 * abs(after - before) / before), 2) if before > 0 and np.isfinite(after) else None
