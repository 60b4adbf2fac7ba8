import numpy as np
import pytest

from robustc.accuracy import interval
from robustc.console import budget
from robustc.evaluation import statistics


@pytest.mark.parametrize(
    ("count", "total", "ends"),  # the worked examples of Newcombe (1998)
    [(81, 263, [25.53, 36.62]), (15, 148, [6.24, 16.05]), (0, 20, [0, 16.11]), (1, 29, [0.61, 17.18])],
)
def test_wilsons_interval(count, total, ends):
    assert interval(count, total) == pytest.approx(ends, abs=0.01)


def test_calibration_error():
    result = statistics.calibration(np.array([0.92, 1.0, 0.52, 0.56, 0.57]), np.array([1, 0, 1, 1, 1], bool))
    assert result.ece == pytest.approx(2 / 5 * (96 - 50) + 3 / 5 * (100 - 55))


def test_confusion_and_per_class():
    labels, predictions = np.array([0, 0, 2, 2, 2]), np.array([0, 2, 2, 2, -1])
    assert statistics.confusion(labels, predictions) == [[0, 0, 1], [0, 2, 1], [2, 2, 2]]
    rows = statistics.per_class(["a", "b", "c"], labels, labels == predictions, np.array([0, 0, 1, 0, 0], bool))
    assert [tuple(dict(row).values()) for row in rows] == [("a", 2, 50, 0), ("c", 3, 66.67, 33.33)]


def test_variance_gap():
    features = np.random.default_rng(0).normal(size=(50, 4))
    assert statistics.variance_gap(features, 0.5 * features + 3) == pytest.approx(75)
    assert statistics.variance_gap(0 * features, features) is None


def test_budgets_read_as_people_write_them():
    assert [budget(*threat) for threat in (("linf", 8 / 255), ("linf", 0.2), ("l2", 0.5), ("linf", 0.5 / 255))] == [
        "L-infinity 8/255",
        "L-infinity 0.2",
        "L2 0.5",
        "L-infinity 0.5/255",
    ]
