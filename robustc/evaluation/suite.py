"""Running a request's attacks on a model, and the figures that come of it."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from robustc.console import say
from robustc.data.splits import Split
from robustc.evaluation.checks import probe
from robustc.evaluation.eval_model import EvalModel
from robustc.evaluation.report import AttackFigures, Figures
from robustc.evaluation.request import CUSTOM, Request
from robustc.evaluation.statistics import commonest, interval, share
from robustc.evaluation.worst_case import Evaluation
from robustc.hardware import cudnn_settings, own_randomness
from robustc.speed.allocator import keeping_freed_memory


@contextmanager
def measuring(device: torch.device) -> Iterator[None]:
    """True fp32, and no trace left in the caller's random generators."""
    with own_randomness(device), torch.inference_mode(False), cudnn_settings(autotune=False, tf32=False):
        yield


def run_suite(model: EvalModel, images: Split, request: Request, label: str = "", reuse: bool = True) -> Evaluation:
    """With `reuse`, an attack that has been made on the same model and images is not made again."""
    evaluation = Evaluation(model, images, request.threat, request.seed, label, request.before_resize)
    if reuse:
        evaluation.remember()
    with keeping_freed_memory(model.device.type == "cpu"):
        for attack in request.attacks:
            result = evaluation.run(attack)
            if result.seconds > 5:
                left = f"{share(result.standing, len(images)):.1f}% of {len(images):,} images"
                earlier = ", as an earlier evaluation found" if result.reused else ""
                say(f"{label}{attack.name}: {left} are still classified correctly{earlier}")
        if request.suite != CUSTOM:
            probe(evaluation)
    return evaluation


def figures(evaluation: Evaluation, request: Request) -> Figures:
    count, correct, standing = len(evaluation.images), int(evaluation.correct.sum()), int(evaluation.standing.sum())
    # A probe of a few images is listed only if it changed the figure.
    results = [result for result in evaluation.results if result.attack in request.attacks or result.fooled]
    return Figures(
        suite=request.suite,
        norm=request.threat.norm,
        eps=request.threat.eps,
        seed=request.seed,
        images=count,
        clean=share(correct, count),
        robust=share(standing, count),
        trivial=share(commonest(evaluation.images.labels), count),
        clean_interval=interval(correct, count),
        robust_interval=interval(standing, count),
        attacks={result.attack.name: share(result.standing, count) for result in results},
        attack_details=[
            AttackFigures(
                name=result.attack.name,
                description=result.attack.describe(evaluation.model.class_count),
                self_check=result.attack not in request.attacks,
                attacked=result.attacked,
                fooled=result.fooled,
                accuracy=share(result.standing, count),
                seconds=round(result.seconds, 2),
            )
            for result in evaluation.results
        ],
    )
