"""The stage that gives a pretrained network the user's classes: a linear head on its frozen features."""

import numpy as np
import safetensors.torch
from torch.nn.functional import linear

from robustc.console import say
from robustc.data.listing import Split
from robustc.errors import InputError
from robustc.files import cache_folder, file_hash
from robustc.manifest import TeacherRecord
from robustc.networks.build import build
from robustc.networks.classifier import Classifier, Output
from robustc.networks.network import Network
from robustc.networks.pretrained import Pretrained
from robustc.networks.store import save_student, save_tensors, snapshot
from robustc.pipeline.answers import answers_of, seconds_per_answer
from robustc.pipeline.identity import Identity
from robustc.pipeline.job import Job
from robustc.pipeline.stage import Estimate, Stage
from robustc.runs import Run
from robustc.train.linear_probe import fit_linear_probe

MOST_HELD_OUT = 256
_HEAD_FILE = "head.safetensors"
_MOST_IMAGES, _IMAGES_PER_CLASS = 4096, 32  # whichever is more; a linear head gains little beyond them


class HeadFitting(Stage):
    """Its folder is a run with no recipe, which `teacher.run` can name."""

    name, role, method = "fit teacher", "teacher", "head"

    def __init__(self, job: Job, network: Network) -> None:
        assert network.weights is not None
        if any(not name.endswith(("weight", "bias")) for name in network.model.head_names()):
            raise InputError(f"{network.model.spec.arch} has no plain last layer to fit. Set teacher.adapt=finetune.")
        self.job, self._file, self._macs = job, network.weights.path, network.model.macs()
        self.spec = network.model.spec.model_copy(update={"started_from": file_hash(self._file)})
        most = max(_MOST_IMAGES, _IMAGES_PER_CLASS * len(job.data.classes))
        self._train = job.data.train
        self.rows = np.sort(Split(np.arange(len(self._train)), self._train.labels).first(most).images[:])
        self._val = job.data.val.first(MOST_HELD_OUT)
        settings = {"adapt": "head", "balance": job.recipe.data.balance, "classes": job.data.classes}
        self.identity = Identity(settings, self.spec, self._train.fingerprint + self._val.fingerprint)
        self.folder = cache_folder("teachers") / self.identity.key

    def done(self) -> bool:
        return Run(self.folder).finished

    def start(self) -> None:
        about = {"name": f"{self.job.name}_teacher", "method": "natural", "model": self.spec}
        Run(self.folder).write_manifest(self.job.new_manifest().model_copy(update=about))

    def run(self) -> None:
        say(f"Teacher: fitting a head to {self.spec.arch} on {len(self.rows):,} images")
        train = self._frozen_answers(self._train, self.rows).features, self._train.labels[self.rows]
        val = self._frozen_answers(self._val).features, self._val.labels
        weight, bias = fit_linear_probe(train, val, self.spec.class_count, self.job.recipe.data.balance)
        model, run = self._backbone(), Run(self.folder)
        tensors = model.state_dict()
        for name in model.head_names():
            tensors[name].copy_((weight if name.endswith("weight") else bias).view_as(tensors[name]))
        save_student(run, snapshot(tensors))
        save_tensors(self.folder / _HEAD_FILE, snapshot({"weight": weight, "bias": bias}))
        run.update_manifest(weights_sha256=file_hash(run.weights_file))

    def macs(self) -> float:
        return self._macs * (len(self.rows) + len(self._val))

    def estimate(self, quickly: bool) -> Estimate:
        each = seconds_per_answer(build(self.spec), self._val, self.job.execution)
        return Estimate(each * (len(self.rows) + len(self._val)))

    def record(self) -> TeacherRecord:
        return Run(self.folder).as_teacher()

    def answers(self, job: Job, images: Split, rows: np.ndarray | None = None) -> Output:
        """The features do not depend on the head, so those that it was fitted to serve again."""
        features = self._frozen_answers(images, rows).features
        head = safetensors.torch.load_file(self.folder / _HEAD_FILE)
        return Output(features, linear(features, head["weight"], head["bias"]))

    def _frozen_answers(self, images: Split, rows: np.ndarray | None = None) -> Output:
        return answers_of(self._backbone, self.spec.model_dump(), images, rows, self.job.execution)

    def _backbone(self) -> Classifier:
        model = build(self.spec)
        Pretrained.read(self._file, self.spec.arch).load_into(model, None)
        return model
