"""Is the teacher any good on this data, is it robust where it has to be, and does it know more than its student?"""

import numpy as np
import yaml

from robustc.attacks.catalog import named_attack
from robustc.attacks.threat import threat_for
from robustc.console import say, warn
from robustc.evaluation.worst_case import Evaluation
from robustc.models.model import Model, from_classifier
from robustc.networks.classifier import Classifier
from robustc.networks.store import load_teacher
from robustc.pipeline.head import MOST_HELD_OUT
from robustc.pipeline.job import Job
from robustc.pipeline.teacher import GivenTeacher, Teacher
from robustc.runs import open_run

_ABOVE_CHANCE = 0.05  # of the way from guessing to perfect
_LEAST_KEPT = 0.2  # of the clean accuracy. Robust models keep about half; ordinary ones next to none.


class TeacherCheck:
    """Measures the teacher on held-out training images when it is made, and says at once what is wrong with it."""

    def __init__(self, job: Job, teacher: Teacher) -> None:
        assert job.recipe.teacher is not None
        self._job, self._options, record = job, job.recipe.teacher, teacher.record()
        self._as_given = isinstance(teacher, GivenTeacher)
        self._images, self._robust = job.data.val.first(MOST_HELD_OUT), None
        if self._must_be_robust():
            model = from_classifier(load_teacher(record, job.spec), record.weights_sha256, job.execution.device)
            self._images = job.data.val.first(model.affordable(MOST_HELD_OUT))
            self._clean, self._robust = self._accuracies(model, "teacher: ")
        else:
            predictions = teacher.answers(job, self._images).logits.argmax(1).numpy()
            self._clean = float(np.mean(predictions == self._images.labels))
        robust = "" if self._robust is None else f", PGD-10 {self._robust:.1%}"
        say(f"Teacher: {record.model.arch}, clean {self._clean:.1%}{robust} on {len(self._images)} held-out images")
        self._warning = self._useless() or self._fragile()
        if self._warning:
            warn(self._warning)

    def warnings(self, student: Classifier) -> list[str]:
        """All of them, now that the student is trained."""
        if not self._warning and (outdone := self._outdone_by(student)):
            warn(outdone)
            return [outdone]
        return [self._warning] if self._warning else []

    def _must_be_robust(self) -> bool:
        """A plain teacher serves if it sees only clean images, and knows something that the labels do not say."""
        recipe, options = self._job.recipe, self._options
        knows_more = options.arch or options.views or recipe.data.unlabelled
        return recipe.attacks_teacher or options.adapt == "harden" or not knows_more

    def _accuracies(self, model: Model, label: str) -> tuple[float, float | None]:
        recipe = self._job.recipe
        scored = Evaluation(model, self._images, threat_for(recipe.threat.norm, recipe.threat.eps), recipe.seed, label)
        robust = scored.run(named_attack("pgd-10")).robust / len(self._images) if self._must_be_robust() else None
        return float(scored.correct.mean()), robust

    def _useless(self) -> str | None:
        chance = np.bincount(self._images.labels).max() / len(self._images)
        if self._clean > chance + _ABOVE_CHANCE * (1 - chance) or chance == 1:
            return None
        cure = self._cure("finetune")
        if self._as_given and self._options.arch:
            cure = (
                "Set teacher.adapt=head to give it a new head. If it was trained on this data, check the order of its "
                "classes, and teacher.mean and teacher.std."
            )
        return (
            f"The teacher is no better than chance on this data: it gets {self._clean:.0%}, and always guessing one "
            f"class gets {chance:.0%}. The student would learn its mistakes. {cure}"
        )

    def _fragile(self) -> str | None:
        if self._robust is None or self._robust >= _LEAST_KEPT * self._clean:
            return None
        return (
            f"The teacher is not robust: an attack takes it from {self._clean:.0%} to {self._robust:.0%}. "
            f"It has no robustness to pass on, so expect a much weaker student. {self._cure('harden')}"
        )

    def _outdone_by(self, student: Classifier) -> str | None:
        clean, robust = self._accuracies(from_classifier(student, None, self._job.execution.device), "student: ")
        # A robust teacher may well have less clean accuracy, and a perfect one cannot be bettered.
        if clean < self._clean or self._clean == 1 or (robust or 0) < (self._robust or 0):
            return None
        return (
            f"The teacher knows no more than its student: they get {self._clean:.0%} and {clean:.0%} of "
            f"{len(self._images)} held-out images right. A better teacher may give a better student. "
            + self._cure("finetune" if self._robust is None else "harden")
        )

    def _cure(self, adapt: str) -> str:
        options = self._options
        if options.run:
            spec = open_run(options.run).manifest().model
            keys: dict[str, str | float] = {"arch": spec.arch, "weights": options.run, "adapt": adapt}
            keys |= {"width": spec.width} if spec.width != 1 else {}
            line = yaml.safe_dump(keys, default_flow_style=True, width=10**6, allow_unicode=True).strip()
            return f"Train it further on this data with: teacher: {line}"
        if options.recipe:
            return "Train it under attack (teacher.set.method.name=pgd_at), or for longer (teacher.set.train.epochs)."
        hardened_by_auto = options.adapt == "auto" and self._job.recipe.attacks_teacher and not self._as_given
        if options.adapt in (adapt, "harden") or hardened_by_auto:
            return "Train it for longer (teacher.set.train.epochs), or name another teacher.arch."
        return f"Set teacher.adapt={adapt}, or name another teacher.arch."
