"""Signs that a robustness figure is not to be trusted (after Carlini et al., 2019), each put in plain words."""

import numpy as np

from robustc.attacks.catalog import named_attack
from robustc.attacks.goals import margin
from robustc.attacks.search import Search
from robustc.attacks.threat import Threat
from robustc.console import budget
from robustc.data.batches import gather
from robustc.evaluation.worst_case import Evaluation, Result
from robustc.manifest import ThreatRecord
from robustc.norms import norm_of

PROBES = ("fgsm", "square-200")
_PROBE_IMAGES, _CHECK_IMAGES = 48, 32
_FEW_IMAGES = 100


def probe(evaluation: Evaluation) -> None:
    """Try weak attacks of another kind on the likeliest survivors, and on all of them if that works."""
    if not any(result.attack.access == "iterative" for result in evaluation.results):
        return
    ran = {result.attack.kind for result in evaluation.results}
    for attack in map(named_attack, PROBES):
        if attack.kind not in ran and attack.works_in(evaluation.threat.norm):
            result = evaluation.run(attack, at_most=evaluation.model.affordable(_PROBE_IMAGES))
            if _beats_gradients(result) and result.standing > result.attacked - result.fooled:
                evaluation.run(attack)


def _beats_gradients(result: Result) -> bool:
    return result.fooled >= max(3, 0.02 * result.attacked)


def failing_attacks(evaluation: Evaluation) -> list[str]:
    return [*filter(None, [*_weak_attacks_winning(evaluation), _dead_gradients(evaluation), _huge_budget(evaluation)])]


def other_findings(evaluation: Evaluation, trained: ThreatRecord | None) -> list[str]:
    budget = _other_budget(evaluation.threat, trained)
    return [*filter(None, [_one_class(evaluation), _no_answer(evaluation), budget, _few_images(evaluation)])]


def _weak_attacks_winning(evaluation: Evaluation) -> list[str]:
    findings, after_iterative = {}, False
    for result in evaluation.results:
        attack = result.attack
        if after_iterative and attack.access != "iterative" and _beats_gradients(result):
            fooled = sum(other.fooled for other in evaluation.results if other.attack == attack)
            findings[attack] = (
                f"The {attack.access} attack {attack.name} fooled {fooled} images that iterative gradient attacks "
                "could not. The gradients mislead, so the true robust accuracy may be much lower than this figure."
            )
        after_iterative |= attack.access == "iterative"
    return list(findings.values())


def _sample(evaluation: Evaluation) -> np.ndarray:
    """Some correctly classified images, the survivors first."""
    standing, fooled = np.flatnonzero(evaluation.standing), np.flatnonzero(evaluation.correct & ~evaluation.standing)
    return np.concatenate([standing, fooled])[: min(_CHECK_IMAGES, evaluation.model.batch_size)]


def _dead_gradients(evaluation: Evaluation) -> str | None:
    rows, model = _sample(evaluation), evaluation.model
    if not len(rows) or model.victim.guide is None:
        return None
    x, labels, _ = gather(evaluation.images, rows, model.device)
    gradient = Search(model.victim, evaluation.threat, x, labels).gradient(margin, x)[2]
    dead = int((gradient == 0).flatten(1).all(1).sum())
    if not dead:
        return None
    return (
        f"The gradient is zero or undefined on {dead} of {len(rows)} images checked. Gradient attacks have nothing "
        "to follow there, so those images only look robust. Remove any step that rounds or saturates the model."
    )


def _huge_budget(evaluation: Evaluation) -> str | None:
    rows, model = _sample(evaluation), evaluation.model
    if not len(rows) or model.victim.guide is None:
        return None
    images = evaluation.images.take(rows)
    anything = evaluation.threat.with_eps(norm_of(evaluation.threat.norm).largest_eps(images.images[0].size))
    unbounded = Evaluation(model, images, anything, evaluation.seed, "huge budget: ")
    left = [unbounded.run(named_attack(name)).standing for name in ("pgd-20", "apgd-ce-50")][-1]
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


def is_trained_budget(norm: str, eps: float, trained: ThreatRecord) -> bool:
    return norm == trained.norm and abs(eps - trained.eps) <= 0.01 * trained.eps


def _other_budget(threat: Threat, trained: ThreatRecord | None) -> str | None:
    if trained is None or is_trained_budget(threat.norm, threat.eps, trained):
        return None
    return (
        f"The budget, {budget(threat.norm, threat.eps)}, is not the one that the model was trained for, "
        f"{budget(trained.norm, trained.eps)}. Compare this figure only with others at the same budget."
    )


def _few_images(evaluation: Evaluation) -> str | None:
    count = len(evaluation.images)
    return f"Only {count} images were measured, so the figures are rough." if count < _FEW_IMAGES else None
