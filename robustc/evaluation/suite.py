"""Running a request's attacks on a model, and the figures that come of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch

from robustc.accuracy import commonest, interval, share
from robustc.attacks.catalog import named_attack
from robustc.console import say
from robustc.data.listing import Split
from robustc.evaluation.checks import probe, try_without_gradients
from robustc.evaluation.request import Request
from robustc.evaluation.surrogate import with_surrogate
from robustc.evaluation.worst_case import Evaluation
from robustc.hardware import cudnn_settings, own_randomness
from robustc.models.model import Model
from robustc.report.records import AttackFigures, Figures
from robustc.speed.allocator import keeping_freed_memory
from robustc.suites import CUSTOM, DEFAULT_SUITE


@contextmanager
def measuring(device: torch.device) -> Iterator[None]:
    """True fp32, and no trace left in the caller's random generators."""
    with (
        own_randomness(device),
        torch.inference_mode(False),
        cudnn_settings(autotune=False, tf32=False),
        keeping_freed_memory(device.type == "cpu"),
    ):
        yield


def strongest_possible(model: Model, images: Split, request: Request) -> tuple[Model, Request]:
    """A suite also attacks through any model that came with this one. With no gradients, it gets a stand-in."""
    if request.suite != CUSTOM and model.source and not any(attack.transfers for attack in request.attacks):
        request = replace(request, attacks=(*request.attacks, named_attack("transfer-pgd")))
    if model.gradients is not None:
        return model, request
    if request.suite != CUSTOM and not (model.source or request.patch):
        model = with_surrogate(model, images)
    return model, request.without_gradients(str(model.why_no_gradients), can_transfer=model.source is not None)


def run_suite(model: Model, images: Split, request: Request, label: str = "", reuse: bool = True) -> Evaluation:
    """With `reuse`, an attack that has been made on the same model and images is not made again."""
    evaluation = Evaluation(model, images, request.threat, request.seed, label, request.before_resize)
    if reuse:
        evaluation.remember()
    for attack in request.attacks:
        result = evaluation.run(attack)
        if result.seconds > 5:
            left = f"{share(result.robust, len(images)):.1f}% of {len(images):,} images"
            earlier = ", as an earlier evaluation found" if result.reused else ""
            say(f"{label}{attack.name}: {left} are still classified correctly{earlier}")
    if request.suite != CUSTOM:
        probe(evaluation)
    if request.suite == DEFAULT_SUITE:
        try_without_gradients(evaluation)
    return evaluation


def figures(evaluation: Evaluation, request: Request) -> Figures:
    count, correct, robust = len(evaluation.images), int(evaluation.correct.sum()), int(evaluation.robust.sum())
    # A probe of a few images is listed only if it changed the figure.
    results = [result for result in evaluation.results if result.attack in request.attacks or result.fooled]
    return Figures(
        suite=request.suite,
        norm=request.threat.norm,
        eps=request.threat.eps,
        seed=request.seed,
        images=count,
        clean=share(correct, count),
        robust=share(robust, count),
        trivial=share(commonest(evaluation.images.labels), count),
        clean_interval=interval(correct, count),
        robust_interval=interval(robust, count),
        attacks={result.attack.name: share(result.robust, count) for result in results},
        attack_details=[
            AttackFigures(
                name=result.attack.name,
                description=result.attack.describe(len(evaluation.model.classes)),
                self_check=result.attack not in request.attacks,
                attacked=result.attacked,
                fooled=result.fooled,
                accuracy=share(result.robust, count),
                seconds=round(result.seconds, 2),
            )
            for result in evaluation.results
        ],
    )
