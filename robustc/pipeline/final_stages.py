"""The stages that follow the student's training."""

import shutil

from robustc.files import write_text
from robustc.pipeline.choices import with_values
from robustc.pipeline.evaluate import evaluate_new_run
from robustc.pipeline.identity import Identity, stored_recipe
from robustc.pipeline.stage import Stage
from robustc.pipeline.training import Training
from robustc.recipe.load import to_yaml
from robustc.report.headline import headline_of
from robustc.runs import Run


class TwinCopy(Stage):
    """The demo's ordinary model, when the method has had the same one trained already."""

    name, role = "copy natural model", "twin"

    def __init__(self, natural: Training, run: Run) -> None:
        self.natural, self.folder = natural, run.twin_folder
        self.method, self.spec, self.identity = natural.method, natural.spec, natural.identity

    @property
    def needs(self) -> list[Stage]:
        return [self.natural]

    def done(self) -> bool:
        return Run(self.folder).finished

    def run(self) -> None:
        source = Run(self.natural.folder)
        # The manifest goes last, since it is what marks a folder as finished.
        skipped = shutil.ignore_patterns(".*", source.manifest_file.name)
        shutil.copytree(source.path, self.folder, ignore=skipped, dirs_exist_ok=True)
        Run(self.folder).write_manifest(source.manifest())


class Evaluating(Stage):
    name, role = "evaluate", "evaluation"

    def __init__(self, student: Training) -> None:
        self.job, self.folder, self.spec = student.job, student.folder, student.spec
        options, data = self.job.recipe.evaluate, self.job.data
        images = (data.val if options.split == "val" else data.test).fingerprint
        self.method, self.identity = options.suite, Identity(options.model_dump(), self.spec, images, student.identity)

    def done(self) -> bool:
        """A report from a later `robustc evaluate` stands, as long as the recipe asks for nothing new."""
        run = Run(self.folder)
        report = run.finished and headline_of(run, run.manifest().weights_sha256)
        if not (report and (stored := stored_recipe(run))):
            return False
        wanted = self.identity.settings
        same_images = run.manifest().data.test_fingerprint == self.job.data.test.fingerprint
        same_images &= stored.data.strangers == self.job.recipe.data.strangers
        return same_images and stored.evaluate.model_dump() == wanted and report.data.split == wanted["split"]

    def run(self) -> None:
        evaluate_new_run(Run(self.folder), self.job)

    def save(self) -> None:
        run = Run(self.folder)
        run.update_manifest(data=self.job.data.record(self.job.recipe.data))
        stored = stored_recipe(run) or self.job.recipe
        stored = with_values(stored, {"data.strangers": self.job.recipe.data.strangers})
        write_text(run.recipe_file, to_yaml(stored.model_copy(update={"evaluate": self.job.recipe.evaluate})))
