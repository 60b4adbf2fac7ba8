"""What report.json holds: the figures, with all that is needed to repeat and compare them. Accuracies are percent."""

import statistics
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import ConfigDict, Field, ValidationError, model_validator

from robustc import migrate
from robustc.errors import InputError
from robustc.files import read_json, write_json
from robustc.manifest import Record
from robustc.suites import PUBLISHED_CORRUPTIONS

Level = Literal["good", "doubtful", "poor"]
ENOUGH_IMAGES = 100  # for a calibration or a budget curve to mean something


class Document(Record):
    """A record with a JSON file of its own. A field that was never set is left out of the file."""

    cure: ClassVar[str]

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate(read_json(path, cls.cure))
        except ValidationError as error:
            where = ".".join(map(str, error.errors()[0]["loc"]))
            raise InputError(f"{path} is damaged: '{where}' is missing or wrong. {cls.cure}") from None

    def as_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True, exclude_unset=True)

    def write(self, path: Path) -> None:
        write_json(path, self.as_dict())


class Size(Record):
    arch: str
    width: float
    parameters: int
    macs: int


class AttackFigures(Record):
    name: str
    description: str
    self_check: bool
    attacked: int
    fooled: int
    accuracy: float  # of all the images, after this attack and those before it
    seconds: float


class Verdict(Record):
    level: Level
    reasons: list[str]
    fair_sample: bool = Field(True, exclude=True)  # if not, even the clean accuracy passes no gate


class WithDuplicates(Record):
    """What counting the copies would claim."""

    images: int
    clean: float
    robust: float


class Figures(Record):
    """One model under one suite."""

    suite: str
    norm: str
    eps: float
    seed: int
    images: int
    clean: float
    robust: float
    trivial: float | None = None  # of always giving the commonest class
    clean_interval: tuple[float, float]
    robust_interval: tuple[float, float]
    attacks: dict[str, float]
    attack_details: list[AttackFigures]

    @property
    def requested_attacks(self) -> list[str]:
        return [attack.name for attack in self.attack_details if not attack.self_check]

    @property
    def only_a_patch(self) -> bool:
        return {name.partition("-")[0] for name in self.requested_attacks} == {"patch"}


class TeacherFigures(Figures, Size):
    """`clean` is on `images`. The attacks cost more, and may have had fewer."""

    attacked_images: int | None = None
    student_clean: float | None = None  # on the teacher's `images`
    student_robust: float | None = None  # on its `attacked_images`, under the student's own attacks
    ordinary: bool = False  # the attacks left next to nothing of its accuracy
    feature_variance_gap: float | None


class BaselineFigures(Figures):
    """Another model, under the same threats on the same images."""

    name: str
    ordinary: bool  # the attacks left next to nothing of its accuracy, or it was trained without any
    light: dict[str, float] | None = None
    corruptions: dict[str, dict[str, float]] | None = None
    corrupted: float | None = None
    no_better_under: list[str]  # the threats under which the report's own model does no better than this one


class Origin(Record):
    """Of weights that a model is, started from or learned from."""

    role: str
    name: str
    licence: str | None = None
    sha256: str | None = None


class ClassFigures(Record):
    model_config = ConfigDict(populate_by_name=True)

    name: str = Field(alias="class")
    images: int
    clean: float
    robust: float


class ConfidenceBin(Record):
    images: int
    confidence: float
    accuracy: float


class Calibration(Record):
    images: int
    ece: float
    bins: list[ConfidenceBin]


class BudgetCurve(Record):
    attack: str
    images: int
    eps: list[float]
    accuracy: list[float]


class Diagnostics(Record):
    classes: list[str]
    per_class: list[ClassFigures]
    confusion: dict[str, list[list[int]]]  # this and the next have the keys `clean` and `attacked`
    calibration: dict[str, Calibration | None]
    feature_variance_gap: float | None
    budget_curve: BudgetCurve | None


class ScoredData(Record):
    source: str
    fingerprint: str
    split: str = "test"
    originals: str | None = None  # a fingerprint of the images as stored, which is the same whatever model reads them


class SurePoint(Record):
    """One threshold. The accuracies are among the answers that are sure."""

    answered: float
    clean: float
    attacked: float


class StrangerFigures(Record):
    images: int
    answered: float
    answered_attacked: float
    auroc: float  # from 0 to 1
    auroc_attacked: float


class AbstentionFigures(Record):
    threshold: float
    answered: float
    right_when_sure: float | None
    fooled_and_sure: float
    strangers_answered: float | None
    curve: list[SurePoint]
    strangers: StrangerFigures | None = None


class FallbackFigures(Record):
    name: str
    clean: float
    robust: float
    handed_on: float
    latency_ms: float  # the mean for one image
    alone_latency_ms: float


class Report(Figures, Document):
    cure = "Write it again with 'robustc evaluate'."

    format: int
    name: str
    method: str
    model: str
    weights_sha256: str | None
    data: ScoredData
    duplicates: int | None = None  # copies of what the model or its teachers learned from, which are not scored
    repeated: int = 0  # copies of other test images, likewise
    with_duplicates: WithDuplicates | None = None
    beats_trivial_at: float | None = None  # a smaller budget, looked for only if `robust` does not beat `trivial`
    verdict: Verdict | None = None  # older reports have none
    warnings: list[str]
    diagnostics: Diagnostics
    device: str
    robustc: str
    measured_at: str
    transfer_from: str | None = None
    command: str | None = None  # that measures it again
    before_resize: bool = False
    patch_size: float | None = None
    light: dict[str, float] | None = None  # clean accuracy, by the name of the light
    corruptions: dict[str, dict[str, float]] | None = None  # by name and severity
    corrupted: float | None = None  # the mean of the published ones
    baseline: BaselineFigures | None = None
    abstention: AbstentionFigures | None = None  # None for a model with no threshold
    with_fallback: FallbackFigures | None = None
    passed: bool | None = None  # None unless a least accuracy was asked for
    problems: list[str] = Field(default_factory=list)
    # Of a model that robustc did not train:
    assumed: list[str] | None = None
    origin: Origin | None = None
    # Of a run, or of such a model:
    student: Size | None = None
    # Of a run:
    teacher: TeacherFigures | None = None
    best_epoch: int | None = None
    # Of an exported file:
    runtime: str | None = None
    gradients: str | None = None
    pictures: dict[str, Any] = Field(default_factory=dict, exclude=True)  # for the page, and in a file of their own

    @property
    def doubtful(self) -> bool:
        return self.verdict is not None and self.verdict.level == "doubtful"

    @property
    def images_given(self) -> int:
        """With those that were left out. If all were copies of training images, none was."""
        if self.with_duplicates:
            return self.with_duplicates.images
        return self.images + self.repeated + (self.duplicates or 0) * (self.duplicates != self.images)

    @model_validator(mode="before")
    @classmethod
    def _migrated(cls, keys: Any) -> Any:
        return migrate.report(keys) if isinstance(keys, dict) else keys


def mean_of(accuracies: dict[str, dict[str, float]], name: str | None = None) -> float:
    """Over the severities of one corruption, or of all the published ones."""
    names = [name] if name else [each for each in accuracies if each in PUBLISHED_CORRUPTIONS]
    return round(statistics.mean(accuracy for each in names for accuracy in accuracies[each].values()), 2)
