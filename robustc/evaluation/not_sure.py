"""Attacks on the whole decision of a model that may say "not sure". The headline figures never depend on these."""

import timeit
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from robustc.abstention import cuts_of
from robustc.accuracy import share
from robustc.attacks.catalog import named_attack
from robustc.attacks.goals import logit_of, margin
from robustc.attacks.pgd import pgd
from robustc.attacks.search import Decision
from robustc.console import progress
from robustc.data.batches import gather, in_order
from robustc.data.listing import Split
from robustc.evaluation.request import Request
from robustc.evaluation.suite import run_suite
from robustc.evaluation.worst_case import Evaluation
from robustc.hardware import reseed
from robustc.models.model import Model
from robustc.report.records import AbstentionFigures, FallbackFigures, StrangerFigures, SurePoint
from robustc.suites import CUSTOM, SUITES

_CURVE_STEPS, _STRANGER_STEPS, _TIMED_IMAGES = 10, 20, 7


def measure_abstention(plain: Evaluation, request: Request, threshold: float) -> AbstentionFigures:
    """The attacker wins with a wrong answer that is sure. Only images that the `plain` attacks fooled can give one."""

    def right_until_sure(logits: Tensor, labels: Tensor) -> Tensor:
        return logits.scatter(1, labels[:, None], logit_of(logits, labels).clamp_min(threshold)[:, None])

    model = _deciding(plain.model, right_until_sure, "sure", threshold)
    fooled = np.flatnonzero(~plain.robust)
    surest_wrong = np.full(len(plain.images), -np.inf)
    surest_wrong[fooled] = _surest_wrong(model, plain.images.take(fooled), request, threshold, _CURVE_STEPS)
    sure, count = plain.sureness >= threshold, len(plain.images)
    curve = []
    for cut in cuts_of(plain.sureness, plain.correct):
        wrong_and_sure = surest_wrong >= cut.threshold
        right = (plain.sureness >= cut.threshold) & ~wrong_and_sure
        attacked = share(right.sum(), (right | wrong_and_sure).sum())
        curve.append(SurePoint(answered=cut.answered, clean=cut.right_when_sure, attacked=attacked))
    return AbstentionFigures(
        threshold=threshold,
        answered=share(sure.sum(), count),
        right_when_sure=share(plain.correct[sure].sum(), sure.sum()) if sure.any() else None,
        fooled_and_sure=share((surest_wrong >= threshold).sum(), count),
        strangers_answered=None,
        curve=curve,
    )


def measure_strangers(plain: Evaluation, strangers: Split, request: Request, threshold: float) -> StrangerFigures:
    """The attacker wins with any answer that is sure."""
    model = _with_not_sure(plain.model, threshold)
    strangers = replace(strangers, labels=np.full(len(strangers), len(plain.model.classes)))
    clean = Evaluation(plain.model, strangers, request.threat, request.seed, "strangers: ").sureness
    attacked = _surest_wrong(model, strangers, request, threshold, _STRANGER_STEPS)
    return StrangerFigures(
        images=len(strangers),
        answered=share((clean >= threshold).sum(), len(clean)),
        answered_attacked=share((attacked >= threshold).sum(), len(clean)),
        auroc=_auroc(plain.sureness, clean),
        auroc_attacked=_auroc(plain.sureness, np.maximum(clean, attacked)),
    )


def measure_fallback(
    plain: Evaluation, fallback: Model, its_images: Split, request: Request, threshold: float
) -> FallbackFigures:
    """The fallback is taken to have no defence: an attack wins if the first model is wrong, or hands the image on."""
    sure, count = plain.sureness >= threshold, len(plain.images)
    right, robust = int(plain.correct[sure].sum()), 0
    if not sure.all():
        handed_on = its_images.take(np.flatnonzero(~sure))
        right += Evaluation(fallback, handed_on, request.threat, request.seed, "fallback: ").correct.sum()
    if held := plain.images.take(np.flatnonzero(plain.robust & sure)):
        model = _with_not_sure(plain.model, threshold)
        robust = _survivors(model, held, request, "handing on: ").sum()
    first, second = _latency_ms(plain.model, plain.images), _latency_ms(fallback, its_images)
    return FallbackFigures(
        name=fallback.title,
        clean=share(right, count),
        robust=share(robust, count),
        handed_on=share((~sure).sum(), count),
        latency_ms=round(first + second * (~sure).mean(), 2),
        alone_latency_ms=round(first, 2),
    )


def _with_not_sure(model: Model, threshold: float) -> Model:
    """As one more class, whose logit is the threshold."""

    def decision(logits: Tensor, _: Tensor) -> Tensor:
        return torch.cat([logits, torch.full_like(logits[:, :1], threshold)], 1)

    return replace(_deciding(model, decision, "not sure", threshold), classes=[*model.classes, "not sure"])


def _deciding(model: Model, decision: Decision, name: str, threshold: float) -> Model:
    return replace(model, decision=decision, identity=f"{model.identity} {name} {threshold}")


def _survivors(model: Model, images: Split, request: Request, label: str) -> np.ndarray:
    """A suite's losses only approximate the decision. Its margin is the decision itself, so that is climbed too."""
    exact = [named_attack("cw-40")] * (request.suite in SUITES)
    return run_suite(model, images, replace(request, suite=CUSTOM, attacks=(*request.attacks, *exact)), label).robust


def _surest_wrong(model: Model, images: Split, request: Request, threshold: float, steps: int) -> np.ndarray:
    """For each image, the sureness of the surest wrong answer that was found.

    PGD goes as far as it can, and the request's attacks then try to reach the threshold where it did not. An image on
    which neither finds a wrong answer is given one just short of that, so that no lower threshold is flattered.
    """
    found = np.full(len(images), -np.inf)
    gradients = None if request.patch or request.before_resize else model.gradients

    def goal(x: Tensor, labels: Tensor) -> Tensor:
        assert gradients is not None
        return margin(model.decision(gradients(x), labels), labels)

    reseed(model.device, request.seed)
    with progress("raising sureness", len(images)) as advance:
        for x, labels, rows in in_order(images, model.batch_size, model.device):
            tried = [x, pgd(partial(goal, labels=labels), x, request.threat, steps)] if gradients else [x]
            with torch.no_grad():
                for sureness, answers in (model.logits(each).max(1) for each in tried):
                    np.maximum.at(
                        found, rows.cpu().numpy(), sureness.where(answers != labels, -torch.inf).cpu().numpy()
                    )
            advance(len(x))
    found[np.isinf(found)] = np.nextafter(threshold, -np.inf)
    if len(rest := np.flatnonzero(found < threshold)):
        found[rest[~_survivors(model, images.take(rest), request, "sure: ")]] = threshold
    return found


def _auroc(own: np.ndarray, strangers: np.ndarray) -> float:
    """How often one of the model's own images is surer than a stranger. A tie counts half."""
    ranks = [np.searchsorted(np.sort(strangers), own, side) for side in ("left", "right")]
    return round(float(np.mean(ranks)) / len(strangers), 4)


@torch.no_grad()
def _latency_ms(model: Model, images: Split) -> float:
    """The median for one image."""
    x = gather(images, np.arange(1), model.device)[0]
    return 1000 * float(np.median(timeit.repeat(lambda: model.logits(x).cpu(), number=1, repeat=_TIMED_IMAGES)))
