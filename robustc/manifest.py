"""manifest.json: all that is needed to rebuild a run's student and know what it was trained on."""

from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict

FORMAT = 1
IN_MEMORY = "the given images"  # as a source
RULES = 3


class Rules(NamedTuple):
    """How a source is listed and split. A run keeps those that it began with: see data/migrate.py."""

    number: int = RULES
    classes: tuple[str, ...] = ()  # of a model that exists. Such a name is a class, whatever else it may mean.

    @property
    def reads_faithfully(self) -> bool:
        """With colour profiles, the images' own white, and antialiasing."""
        return self.number > 1

    @property
    def draws_by_content(self) -> bool:
        return self.number > 1


TODAY = Rules()


class Record(BaseModel):
    # Keys that a later release adds within this format survive a rewrite by this one.
    model_config = ConfigDict(extra="allow")


class TimmDefinition(Record):
    """How timm builds a network that was named by its repository."""

    name: str
    options: dict[str, Any] = {}  # for its constructor
    pools_token_and_mean: bool = False  # the head reads the class token beside the patches' mean, as DINOv2's does
    antialias: bool = True  # when its position embedding is resampled


class ModelSpec(Record):
    """A network with nothing left to defaults, which may change between releases."""

    arch: str
    width: float
    stem_stride: int | None  # None for timm's models
    class_count: int
    channels: int
    image_size: int  # of the pixels that it is given
    input_size: int  # that its first layer sees, after any resize
    mean: list[float]
    std: list[float]
    patch_size: int | None = None  # of a ViT; None is the architecture's own
    norm_eps: float | None = None  # of its LayerNorms, likewise
    started_from: str | None = None  # the hash of any pretrained weights
    definition: TimmDefinition | None = None  # for an `hf:` arch
    antialias: bool = False  # in shrinking from image_size to input_size
    fit: str = "crop"  # how an image becomes a square
    white_level: float | None = None  # of images with over 8 bits
    graph: str | None = None  # the ONNX file that a teacher is
    levels: bool = False  # after any resize, each channel is stretched to run from 0 to 1

    @property
    def built_by_timm(self) -> bool:
        return self.definition is not None or self.arch.startswith("timm/")


class ThreatRecord(Record):
    norm: str
    eps: float

    def matches(self, norm: str, eps: float) -> bool:
        return norm == self.norm and abs(eps - self.eps) <= 0.01 * self.eps


class DataRecord(Record):
    source: str
    split_seed: int
    val_size: int
    fingerprint: str  # of the training and validation images
    test_fingerprint: str
    training_marks: list[str] = []  # of a few training images, to notice them among test images
    images: dict[str, int]
    rules: int = 1
    options: dict[str, str] = {}  # those of image_column, label_column, class_level and group that were given
    also_seen: list[str] = []  # the fingerprints of what its teachers and its starting weights were trained on


class TeacherRecord(Record):
    model: ModelSpec
    weights: str
    weights_sha256: str | None
    head_rows: list[int] | None = None  # the outputs to keep, when the file has more than the data has classes

    @property
    def key(self) -> str:
        """Its weights alone do not say which output is which class, or how it is given its pixels."""
        return f"{self.weights_sha256} {self.head_rows} {self.model.mean} {self.model.std}"


class Cut(Record):
    """What a threshold on sureness does to the validation images, in percent."""

    threshold: float
    answered: float
    right_when_sure: float


class Abstention(Record):
    """A student's sureness is its largest logit. It is sure from `threshold` up."""

    threshold: float
    cuts: list[Cut]  # from the one that answers most
    sha256: str | None = None  # of sureness.safetensors
    strangers: list[str] = []  # the marks of those that it was fitted against


class ModelCard(Record):
    """What it takes to evaluate a model. An exported file carries one too."""

    format: int = FORMAT
    name: str
    method: str
    classes: list[str]
    model: ModelSpec
    threat: ThreatRecord
    data: DataRecord
    weights_sha256: str | None = None
    abstention: Abstention | None = None  # older students have none

    @property
    def rules(self) -> Rules:
        return Rules(self.data.rules, tuple(self.classes))

    def has_threshold(self, threshold: float | None) -> bool:
        """Whether a report or a file that states this one is of its present sureness. `--sure` picks among the cuts."""
        own = self.abstention
        return threshold in ([own.threshold, *(cut.threshold for cut in own.cuts)] if own else [None])


class Choice(Record):
    """What a recipe's `auto` became."""

    value: bool | int | float
    reason: str


class Manifest(ModelCard):
    status: Literal["running", "interrupted", "failed", "finished"]
    teacher: TeacherRecord | None = None
    versions: dict[str, str]
    device: str
    best_epoch: int | None = None
    epochs: int | None = None
    training_seconds: float | None = None
    finished_at: str | None = None
    warnings: list[str] = []
    chosen: dict[str, Choice] = {}  # by key
