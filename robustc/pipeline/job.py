"""A recipe with its data loaded and its student described. What cannot be trained is refused here, before any work."""

import copy
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch

from robustc.data.batches import pass_and_share
from robustc.data.dataset import Dataset
from robustc.data.listing import Split
from robustc.data.load import load_dataset
from robustc.data.seen import remember
from robustc.data.strangers import load_strangers
from robustc.errors import InputError, RobustcError
from robustc.files import file_hash
from robustc.hardware import reseed
from robustc.manifest import TODAY, Choice, Manifest, ModelSpec, Rules, ThreatRecord
from robustc.methods.registry import method_class
from robustc.networks.build import build
from robustc.networks.classifier import Classifier, Output
from robustc.networks.hub import weights_file
from robustc.networks.network import Network, at_input_size, open_network, runs_at_both
from robustc.networks.pretrained import Pretrained
from robustc.pipeline.choices import (
    EPOCHS,
    MINUTES,
    SIZE,
    STEPS,
    Choices,
    choose,
    first_size,
    share_to_learn,
    with_values,
)
from robustc.preprocessing import Preprocessing
from robustc.recipe.load import LoadedRecipe
from robustc.recipe.method_options import NaturalOptions
from robustc.recipe.schema import OWN_WEIGHTS, TIMM_WEIGHTS, Recipe, Shape
from robustc.train import board
from robustc.train.execution import Execution
from robustc.train.first_step import check_first_step
from robustc.train.loop import Trainer
from robustc.train.rates import with_suited_rate
from robustc.train.step import UNLABELLED, Learner

_SHOWINGS_FOR_MIXUP = (20, 50)
_MAY_HAVE_SEEN = (
    "The test images were drawn from the training folder. If {} was trained on that folder it has seen them, and the "
    "figures are too high. Put images that it has never seen in test/, beside train/."
)


@dataclass(frozen=True)
class Job:
    name: str
    recipe: Recipe
    data: Dataset
    spec: ModelSpec
    macs: int
    start: Path | None  # pretrained weights
    execution: Execution
    own_images: int  # the user's, without any that a stage makes from them
    chosen: Mapping[str, Choice] = field(default_factory=dict)  # `recipe` has these values already

    @property
    def fingerprint(self) -> str:
        return self.data.record(self.recipe.data).fingerprint

    @property
    def training_spec(self) -> ModelSpec:
        size = self.recipe.train.input_size
        assert size != "auto"
        return at_input_size(self.spec, size) if size and size != self.spec.input_size else self.spec

    @property
    def images_seen(self) -> int:
        """By the student over its whole training, with repeats."""
        options, data = self.recipe.train, self.data
        per_pass = pass_and_share(data.train, data.other, self.recipe.data)[0]
        per_epoch = options.epoch_steps * options.batch_size if options.epoch_steps else per_pass
        return min(options.epoch_count * per_epoch, (options.max_steps or sys.maxsize) * options.batch_size)

    @property
    def mixup(self) -> float:
        """It keeps a student from learning its images by heart, and slows one that sees too many to do so."""
        if self.recipe.data.mixup != "auto":
            return self.recipe.data.mixup
        showings = self.images_seen / self.own_images / (2 if self.recipe.train.awp else 1)  # AWP does the same job
        return float(np.interp(showings, _SHOWINGS_FOR_MIXUP, (0, 1)))

    @cached_property
    def strangers(self) -> Split | None:
        folder = self.recipe.data.strangers
        return load_strangers(Path(folder), Preprocessing.of(self.new_manifest())) if folder else None

    def with_choices(self, chosen: Choices) -> "Job":
        """Once `train.minutes` has become steps it is dropped, so that the run's recipe.yaml repeats it exactly."""
        values = {key: None if key == MINUTES else choice.value for key, choice in chosen.items()}
        return replace(self, recipe=with_values(self.recipe, values), chosen={**self.chosen, **chosen})

    def natural(self) -> "Job":
        """The same network, start, labelled images and schedule, with no attack and no teacher."""
        recipe = self.recipe.model_copy(
            update={
                "description": "The naturally trained twin of the run that holds this folder.",
                "data": self.recipe.data.model_copy(update={"unlabelled": None}),
                "teacher": None,
                "method": NaturalOptions(name="natural"),
                "train": self.recipe.train.model_copy(
                    update=dict.fromkeys(("grad_align", "igdm", "anchor", "awp"), 0.0)
                ),
                "natural_twin": False,
            }
        )
        data = replace(self.data, other=self.data.other if recipe.data.extra else None)
        own_images = len(data.train) + len(data.other or ())
        twin = replace(self, name=f"{self.name}_twin", recipe=recipe, data=data, own_images=own_images)
        if recipe.student.weights != OWN_WEIGHTS:
            return twin
        start = weights_file(TIMM_WEIGHTS, self.spec.arch)  # from a robust start it would be no ordinary model
        spec = self.spec.model_copy(update={"started_from": file_hash(start)})
        return replace(twin, recipe=with_values(recipe, {"student.weights": TIMM_WEIGHTS}), spec=spec, start=start)

    def trainer(
        self, teacher: Classifier | None, natural: Classifier | None = None, answers: Output | None = None
    ) -> Trainer:
        """`answers` are the teacher's, with a row for each training image and then for each other one."""

        def on_trial(execution: Execution) -> Trainer:
            return replace(self, execution=execution)._trainer(copy.deepcopy(teacher), copy.deepcopy(natural), answers)

        if self.execution.device.type == "mps":
            check_first_step(on_trial, self.execution)
        return self._trainer(teacher, natural, answers)

    def _trainer(self, teacher: Classifier | None, natural: Classifier | None, answers: Output | None) -> Trainer:
        reseed(self.execution.device, self.recipe.seed)
        student = build(self.training_spec)
        if self.start is not None:
            weights = Pretrained.read(self.start, self.spec.arch)
            weights.load_into(student, weights.head_rows(student, self.data.classes), self.data.classes)
        labels = np.concatenate([split.labels for split in (self.data.train, self.data.other) if split])
        if not self.recipe.data.extra:
            labels[len(self.data.train) :] = UNLABELLED
        recipe = self.recipe.model_copy(update={"data": self.recipe.data.model_copy(update={"mixup": self.mixup})})
        learner = Learner(recipe, student, teacher, torch.from_numpy(labels), self.execution, natural, answers)
        return Trainer(learner, self.data)

    def trainer_for_timing(self, teacher: ModelSpec | None, answered: bool = False) -> Trainer:
        """Every network is untrained and every stored answer blank, which takes as long to run."""
        natural = build(self.spec) if self.recipe.method.uses_natural_model else None
        model, answers = build(teacher) if teacher else None, None
        if model and answered:
            count = len(self.data.train) + len(self.data.other or ())
            answers = Output(*(torch.zeros(count, width) for width in (model.feature_count(), self.spec.class_count)))
        return replace(self, start=None)._trainer(model, natural, answers)

    def new_manifest(self) -> Manifest:
        return Manifest(
            status="running",
            name=self.name,
            method=self.recipe.method.name,
            classes=self.data.classes,
            model=self.spec,
            threat=ThreatRecord(**self.recipe.threat.model_dump()),
            data=self.data.record(self.recipe.data),
            versions={name: version(name) for name in ("robustc", "torch", "timm")},
            device=self.execution.description,
            chosen=dict(self.chosen),
        )


def prepare(
    loaded: LoadedRecipe, data: Dataset | None = None, rules: Rules = TODAY, earlier: Choices | None = None
) -> Job:
    """What was chosen `earlier` is not chosen again."""
    recipe = loaded.recipe
    execution = Execution.choose(recipe.train)
    if recipe.train.tensorboard:
        board.check_installed()
    # A recipe that mixes unlabelled images in by their number can take however many the source has.
    data = data or load_dataset(recipe.data, rules, bool(recipe.teacher) and recipe.data.unlabelled_share is None)
    if data.other and not (recipe.data.extra or recipe.data.unlabelled):
        recipe = with_values(recipe, {"data.unlabelled": recipe.data.source})
    remember(data)
    images = pass_and_share(data.train, data.other, recipe.data)[0]
    size, processes = min(recipe.train.batch_size, images), execution.group.size
    if processes > 1 and (recipe.train.batch_size % processes or size < 2 * processes):
        raise InputError(
            f"{processes} processes share each batch of {size}, two images or more each. "
            f"Set train.batch_size to a multiple of {processes}, or use fewer processes."
        )
    sized = with_values(recipe, {SIZE: first_size(recipe, data)}) if recipe.student.input_size == "auto" else recipe
    student, weights, head_rows = network = network_for(data, recipe.student.arch, sized.student)
    if (
        weights
        and head_rows
        and weights.classes is None
        and data.drew_test
        and Path(recipe.student.weights or "").exists()
    ):
        data = replace(data, warnings=[*data.warnings, _MAY_HAVE_SEEN.format(weights.path.name)])
    method_class(recipe.method.name).check(student)
    chosen = choose(recipe, data, network, execution, earlier or {})
    recipe = with_values(recipe, {key: choice.value for key, choice in chosen.items()})
    if SIZE in chosen and chosen[SIZE].value != student.spec.input_size:
        student = build(at_input_size(student.spec, int(chosen[SIZE].value)))
    about_pixels = {"fit": recipe.data.fit, "white_level": data.white_level, "levels": recipe.data.light}
    spec = student.spec.model_copy(
        update={"started_from": file_hash(weights.path) if weights else None, **about_pixels}
    )
    own_start = recipe.student.weights == OWN_WEIGHTS or share_to_learn(network, data) < 1
    rated = with_suited_rate(recipe.train, network.model, bool(weights), own_start)
    recipe = recipe.model_copy(update={"train": rated})
    own_images = len(data.train) + len(data.other or ())
    start = weights.path if weights else None
    job = Job(loaded.name, recipe, data, spec, student.macs(), start, execution, own_images, chosen)
    if (size := job.training_spec.input_size) != spec.input_size and not runs_at_both(spec, size, spec.input_size):
        raise InputError(
            f"{spec.arch} cannot learn at {size} px and then run at {spec.input_size}. Set train.input_size=null."
        )
    if earlier and MINUTES in earlier and earlier[MINUTES].value == recipe.train.minutes:
        return job.with_choices({key: earlier[key] for key in (MINUTES, EPOCHS, STEPS)})
    return job


def network_for(data: Dataset, arch: str, shape: Shape, frozen: bool = False) -> Network:
    network = open_network(
        arch,
        shape,
        classes=data.classes,
        channels=data.channels,
        image_size=data.image_size,
        statistics=data.pixel_statistics(),
        frozen=frozen,
    )
    network.model.spec = antialiased(network.model.spec, data)
    return network


def antialiased(spec: ModelSpec, data: Dataset) -> ModelSpec:
    """If it shrinks these images. A bilinear halving is the average over blocks already."""
    needed = data.rules.reads_faithfully and spec.input_size < data.image_size != 2 * spec.input_size
    return spec.model_copy(update={"antialias": True}) if needed else spec


@contextmanager
def explaining_out_of_memory(job: Job, role: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not isinstance(error, torch.OutOfMemoryError) and "MPS backend out of memory" not in str(error):
            raise
        options = job.recipe.train
        size = min(options.batch_size // job.execution.group.size, options.micro_batch_size or options.batch_size)
        key = f"{'teacher.set.' if role == 'teacher' else ''}train.micro_batch_size"
        cure = f"Add --set {key}={max(size // 2, 2)}, which learns from the same batches in parts."
        raise RobustcError(
            f"The GPU ran out of memory with {size} images at once. {cure if size > 2 else 'Use a smaller network.'}"
        ) from None
