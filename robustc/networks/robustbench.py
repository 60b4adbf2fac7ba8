"""What RobustBench's code knows about its checkpoints and their tensors do not say. Its files are named by author."""

from typing import NamedTuple

Statistics = tuple[tuple[float, ...], tuple[float, ...]]

# What its Swish networks assume, by class count.
CIFAR: dict[int, Statistics] = {
    10: ((0.4914, 0.4822, 0.4465), (0.2471, 0.2435, 0.2616)),
    100: ((0.5071, 0.4865, 0.4409), (0.2673, 0.2564, 0.2762)),
}
HALVES: Statistics = (0.5,) * 3, (0.5,) * 3
_EXACT_CIFAR100 = (0.5070752, 0.4865489, 0.4409178), (0.2673343, 0.2564385, 0.2761505)


class Known(NamedTuple):
    statistics: Statistics | None = None  # None takes pixels in [0, 1] as they are
    raw_shortcuts: bool = False  # in a PreActResNet


# By the start of the file's name, and its class count.
_KNOWN = {
    ("Andriushchenko2020Understanding", 10): Known(raw_shortcuts=True),
    ("Augustin2020Adversarial", 10): Known(((0.4913997, 0.4821586, 0.4465309), (0.2470323, 0.2434852, 0.2615878))),
    ("Chen2020Efficient", 10): Known(CIFAR[10]),
    ("Chen2020Efficient", 100): Known(((0.5071, 0.4867, 0.4408), (0.2675, 0.2565, 0.2761))),
    ("Engstrom2019Robustness", 10): Known((CIFAR[10][0], (0.2023, 0.1994, 0.2010))),
    ("Hendrycks2019Using", 10): Known(HALVES),
    ("Hendrycks2019Using", 100): Known(HALVES),
    ("Hendrycks2020AugMix", 10): Known(HALVES),
    ("Hendrycks2020AugMix", 100): Known(HALVES),
    ("Kireev2021Effectiveness", 10): Known(CIFAR[10]),
    ("Rice2020Overfitting", 10): Known(CIFAR[10]),
    ("Rice2020Overfitting", 100): Known(_EXACT_CIFAR100),
    ("Rony2019Decoupling", 10): Known(((0.491, 0.482, 0.447), (0.247, 0.243, 0.262))),
    ("Wong2020Fast", 10): Known(CIFAR[10], raw_shortcuts=True),
    ("Wu2020Adversarial", 100): Known(_EXACT_CIFAR100),
}


def known_by_name(stem: str, class_count: int) -> Known | None:
    if stem.startswith("Ding2020MMA"):
        raise ValueError("it standardises each image by itself, which robustc's networks do not")
    return next(
        (each for (name, count), each in _KNOWN.items() if stem.startswith(name) and count == class_count), None
    )
