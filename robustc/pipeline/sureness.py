"""The stage that teaches a trained student to say how sure it is, and chooses its threshold."""

import torch

from robustc.abstention import choose_abstention
from robustc.data.batches import in_order
from robustc.data.listing import Split
from robustc.data.strangers import pictures_of_nothing
from robustc.evaluation.suite import measuring
from robustc.files import file_hash
from robustc.models.model import default_batch_size
from robustc.networks.classifier import Output
from robustc.networks.store import load_teacher, save_tensors, snapshot
from robustc.networks.sureness import Sureness
from robustc.pipeline.answers import joined
from robustc.pipeline.identity import Identity
from robustc.pipeline.stage import Stage
from robustc.pipeline.training import Training
from robustc.runs import Run
from robustc.speed.fold import FrozenCopy

_MOST_IMAGES = 2048


class FittingSureness(Stage):
    name, role, method = "fit sureness", "sureness", "clean pass"

    def __init__(self, student: Training) -> None:
        self.job, self.folder, self.spec = student.job, student.folder, student.spec
        given = self.job.strangers
        self._strangers = given.first(-(-len(given) // 2)) if given else None  # the rest are for the evaluation
        self._marks = self._strangers.marks() if self._strangers else []
        self.identity = Identity({"strangers": self._marks}, self.spec, self.job.fingerprint, student.identity)

    def done(self) -> bool:
        run = Run(self.folder)
        return run.started and (stored := run.manifest().abstention) is not None and stored.strangers == self._marks

    def run(self) -> None:
        run, data, device = Run(self.folder), self.job.data, self.job.execution.device
        network = FrozenCopy(load_teacher(run.as_teacher(), self.spec).to(device))
        batch_size = default_batch_size(self.spec.input_size, device, self.job.macs)

        @torch.no_grad()
        def outputs(images: Split) -> Output:
            parts = (network(x) for x, _, _ in in_order(images, batch_size, device))
            return joined([Output(*(each.cpu() for each in part)) for part in parts])

        train, val = data.train.first(_MOST_IMAGES), data.val.first(_MOST_IMAGES)
        with measuring(device):
            kinds = filter(None, [pictures_of_nothing(data.image_size, data.channels), self._strangers])
            strangers = [outputs(kind).features for kind in kinds]
            sureness = Sureness.fitted(outputs(train).features, strangers, *(held_out := outputs(val)))
        scores, answers = sureness(*held_out).max(1)
        abstention = choose_abstention(scores.numpy(), answers.numpy() == val.labels)
        save_tensors(run.sureness_file, snapshot(sureness.state_dict()))
        abstention.sha256, abstention.strangers = file_hash(run.sureness_file), self._marks
        run.update_manifest(abstention=abstention)
