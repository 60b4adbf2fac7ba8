"""What decides a stage's result. Reuse, resume and refusal all follow from it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from robustc import migrate
from robustc.errors import InputError
from robustc.files import content_key
from robustc.manifest import FORMAT, ModelSpec, TeacherRecord
from robustc.recipe.essentials import essentials
from robustc.recipe.load import read_keys
from robustc.recipe.overrides import read_overrides
from robustc.recipe.schema import Recipe, Teacher
from robustc.runs import Run


@dataclass(frozen=True)
class Identity:
    settings: dict[str, Any]
    network: ModelSpec
    images: str  # their fingerprint
    teacher: "Identity | str | None" = None  # the stage that makes it, or the key of its record
    arithmetic: str | None = None  # a cache tells these apart; a resumed run may change it
    teacher_keys: Teacher | None = None  # of the recipe

    @property
    def key(self) -> str:
        """Names the result in the cache."""
        teacher = self.teacher.key if isinstance(self.teacher, Identity) else self.teacher
        return content_key([FORMAT, self.settings, self.network.model_dump(), self.images, teacher, self.arithmetic])

    def differences(self, run: Run) -> dict[str, str]:
        """Each way in which a started run is not this one: the key to blame, and the words for it."""
        manifest, found = run.manifest(), changed_keys(run, self.settings)
        if manifest.data.fingerprint != self.images:
            found["data"] = "the images are not those that it was started with"
        if manifest.model.started_from != self.network.started_from:
            found["student.weights"] = "it started from other student.weights"
        if manifest.teacher and not self._was_taught_by(manifest.teacher, run):
            found["teacher"] = f"it had another teacher, {manifest.teacher.weights}"
        return found

    def earlier_teacher(self, record: TeacherRecord) -> Run | None:
        """The run that holds those weights, if it is still there and is this teacher but for its arithmetic."""
        run = Run(Path(record.weights).parent)
        if not (isinstance(self.teacher, Identity) and run.finished):
            return None
        same = run.manifest().weights_sha256 == record.weights_sha256
        described = run.recipe_file.exists() and not self.teacher.differences(run)
        return run if same and described else None

    def _was_taught_by(self, record: TeacherRecord, run: Run) -> bool:
        if not isinstance(self.teacher, Identity):
            return self.teacher == record.key
        if (folder := Run(Path(record.weights).parent)).finished and folder.recipe_file.exists():
            return self.earlier_teacher(record) is not None
        # It is a fitted head, or has left the cache. It is made again, so it must be asked for as it was then.
        then = (stored := stored_recipe(run)) and stored.teacher
        asked = [each and each.model_dump(include={"adapt", "recipe", "set"}) for each in (then, self.teacher_keys)]
        return (
            record.model.model_dump(mode="json") == self.teacher.network.model_dump(mode="json")
            and asked[0] == asked[1]
        )


def settings_of(recipe: Recipe) -> dict[str, Any]:
    return essentials(recipe.model_dump(mode="json"))


def changed_keys(run: Run, settings: dict[str, Any]) -> dict[str, str]:
    if (stored := stored_recipe(run)) is None:
        return {}
    before, now = (dict(read_overrides(keys)) for keys in (settings_of(stored), settings))
    changed = [key for key in now | before if before.get(key) != now.get(key)]
    return {key: f"{key} was {before.get(key)}, not {now.get(key)}" for key in changed}


def stored_recipe(run: Run) -> Recipe | None:
    """None if the run was stopped between its first two writes."""
    if not run.recipe_file.exists():
        return None
    try:
        return Recipe.model_validate(migrate.recipe(read_keys(run.recipe_file)))
    except ValidationError:
        raise InputError(f"{run.recipe_file} is no longer a valid recipe. Restore it from a copy.") from None
