"""Signs that a robustness figure is not to be trusted (after Carlini et al., 2019), each put in plain words."""

import numpy as np
import torch

from robustc.attacks.catalog import named_attack
from robustc.attacks.goals import margin
from robustc.attacks.search import Search
from robustc.console import budget
from robustc.data.batches import gather
from robustc.evaluation.worst_case import Evaluation, Result
from robustc.hardware import reseed
from robustc.norms import norm_of

PROBES, _SMOOTHING = ("fgsm", "square-200"), "eot"
_LONGER_SQUARES = "square-1000", "square-10000"
_ROUGH_SHARE, _ROUNDING = 0.25, 1e-4
_PROBE_IMAGES, _CHECK_IMAGES = 48, 32
_FEW_IMAGES = 100


def probe(evaluation: Evaluation) -> None:
    """Try attacks of another kind on the likeliest survivors, and on all of them if that works."""
    if not any(result.attack.access == "iterative" for result in evaluation.results):
        return
    ran = {result.attack.kind for result in evaluation.results}
    for attack in map(named_attack, (*PROBES, *[_SMOOTHING] * _has_rough_gradients(evaluation))):
        if attack.kind not in ran and attack.works_in(evaluation.threat.norm):
            result = evaluation.run(attack, at_most=evaluation.model.affordable(_PROBE_IMAGES))
            if _beats_gradients(result) and result.robust > result.attacked - result.fooled:
                evaluation.run(attack)


def try_without_gradients(evaluation: Evaluation) -> None:
    """Where a probe showed that the gradients mislead, ever longer Square attacks, for as long as they pay."""
    paid = bool(_weak_attacks_winning(evaluation))
    for attack in map(named_attack, _LONGER_SQUARES):
        paid = paid and attack.works_in(evaluation.threat.norm) and _beats_gradients(evaluation.run(attack))


def _has_rough_gradients(evaluation: Evaluation) -> bool:
    """Whether, on the survivors, a short step brings under half of what the gradient promised."""
    rows, model = np.flatnonzero(evaluation.robust)[: min(_CHECK_IMAGES, evaluation.model.batch_size)], evaluation.model
    if not len(rows) or model.gradients is None:
        return False
    x, labels, _ = gather(evaluation.images, rows, model.device)
    reseed(model.device, evaluation.seed)
    search, threat = Search(model, evaluation.threat, x, labels), evaluation.threat
    _, before, gradient = search.gradient(margin, x)
    moved = threat.project(x + threat.direction(gradient) * threat.eps / 4, x)
    promised, brought = ((moved - x) * gradient).sum((1, 2, 3)), margin(search.ask(moved), labels) - before
    return bool((brought < promised / 2).float().mean() > _ROUGH_SHARE)


def _beats_gradients(result: Result) -> bool:
    return result.fooled >= max(3, 0.02 * result.attacked)


def failing_attacks(evaluation: Evaluation) -> list[str]:
    checks = _random, _dead_gradients, _huge_budget
    return [*_weak_attacks_winning(evaluation), *filter(None, (check(evaluation) for check in checks))]


def other_findings(evaluation: Evaluation) -> list[str]:
    return [*filter(None, (check(evaluation) for check in (_one_class, _no_answer, _other_budget, _few_images)))]


def _weak_attacks_winning(evaluation: Evaluation) -> list[str]:
    findings, after_iterative = {}, False
    for result in evaluation.results:
        attack = result.attack
        if after_iterative and (attack.access != "iterative" or attack.kind == _SMOOTHING) and _beats_gradients(result):
            fooled = sum(other.fooled for other in evaluation.results if other.attack == attack)
            findings[attack] = (
                f"The {attack.access} attack {attack.name} fooled {fooled} images that the usual gradient attacks "
                "could not. The gradients mislead, so the true robust accuracy may be much lower than this figure."
            )
        after_iterative |= attack.access == "iterative"
    return list(findings.values())


def _sample(evaluation: Evaluation) -> np.ndarray:
    """Some correctly classified images, the survivors first."""
    robust, fooled = np.flatnonzero(evaluation.robust), np.flatnonzero(evaluation.correct & ~evaluation.robust)
    return np.concatenate([robust, fooled])[: min(_CHECK_IMAGES, evaluation.model.batch_size)]


@torch.no_grad()
def _random(evaluation: Evaluation) -> str | None:
    x = gather(evaluation.images, np.arange(len(evaluation.images))[:8], evaluation.model.device).x
    first, second = (evaluation.model.logits(x) for _ in range(2))
    if not (first - second).abs().max() > _ROUNDING * (first.max() - first.min()):
        return None
    return (
        "The model gives other answers each time that it sees the same image. Attacks lose their way in that noise, "
        "so the figure is too high. Switch off any dropout, noise or random augmentation."
    )


def _dead_gradients(evaluation: Evaluation) -> str | None:
    rows, model = _sample(evaluation), evaluation.model
    if not len(rows) or model.gradients is None:
        return None
    x, labels, _ = gather(evaluation.images, rows, model.device)
    gradient = Search(model, evaluation.threat, x, labels).gradient(margin, x)[2]
    dead = int((gradient == 0).flatten(1).all(1).sum())
    if not dead:
        return None
    return (
        f"The gradient is zero or undefined on {dead} of {len(rows)} images checked. Gradient attacks have nothing "
        "to follow there, so those images only look robust. Remove any step that rounds or saturates the model."
    )


def _huge_budget(evaluation: Evaluation) -> str | None:
    rows, model = _sample(evaluation), evaluation.model
    if not len(rows) or model.gradients is None:
        return None
    images = evaluation.images.take(rows)
    anything = evaluation.threat.with_eps(norm_of(evaluation.threat.norm).largest_eps(images.images[0].size))
    unbounded = Evaluation(model, images, anything, evaluation.seed, "huge budget: ")
    left = [unbounded.run(named_attack(name)).robust for name in ("pgd-20", "apgd-ce-50")][-1]
    if not left:
        return None
    return (
        f"With a huge budget, enough to replace the whole image, {left} of {len(rows)} images were still not fooled. "
        "A working attack reaches zero there, so the attacks are failing on this model and the figure is too high."
    )


def _one_class(evaluation: Evaluation) -> str | None:
    answers = evaluation.clean_predictions[evaluation.clean_predictions >= 0]
    if not len(answers):
        return None
    favourite = np.bincount(answers).argmax()
    share, due = np.mean(answers == favourite), np.mean(evaluation.images.labels == favourite)
    # It says that class, too, for nine in ten of the images that belong to others.
    if due == 1 or (share - due) / (1 - due) < 0.9:
        return None
    return (
        f"The model predicts one class for {share:.0%} of the images, though {due:.0%} belong to it. "
        "An answer that ignores the image cannot be fooled, so its robust accuracy means nothing."
    )


def _no_answer(evaluation: Evaluation) -> str | None:
    count = int((evaluation.predictions < 0).sum())
    return f"The output was NaN or infinite for {count} images, which count as wrong." if count else None


def _other_budget(evaluation: Evaluation) -> str | None:
    threat, trained = evaluation.threat, evaluation.model.threat
    if trained is None or trained.matches(threat.norm, threat.eps):
        return None
    return (
        f"The budget, {budget(threat.norm, threat.eps)}, is not the one that the model was trained for, "
        f"{budget(trained.norm, trained.eps)}. Compare this figure only with others at the same budget."
    )


def _few_images(evaluation: Evaluation) -> str | None:
    count = len(evaluation.images)
    return f"Only {count} images were measured, so the figures are rough." if count < _FEW_IMAGES else None
