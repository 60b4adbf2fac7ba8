"""What a recipe may hold. scripts/make_reference.py turns the text under each key into docs/recipes.md."""

import re
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SerializeAsAny,
    TypeAdapter,
    ValidationInfo,
    WrapValidator,
    field_validator,
    model_validator,
)

from robustc.devices import read_device
from robustc.errors import InputError
from robustc.norms import DEFAULT_NORM, NORMS
from robustc.recipe.method_names import method_name, options_of
from robustc.recipe.method_options import ATTACK_THEIR_TEACHER, MethodOptions
from robustc.recipe.robust_weights import misfit
from robustc.recipe.values import (
    Count,
    Number,
    Positive,
    Seed,
    Share,
    Strict,
    Weight,
    bare,
    canonical,
    one_of,
    parse_number,
)
from robustc.suites import SUITES

NAMED_SOURCES = ("sample", "cifar10", "cifar100", "fashion-mnist", "imagenet100")
FITS = ("crop", "pad", "squash")
MAX_IMAGE_SIZE = 1024
MAX_PARAMETERS = 10**9
IMAGENET100_AT = "imagenet100:"  # followed by the folder of a copy of ImageNet
NO_SOURCE_YET = "YOUR_PHOTOS"  # lets a recipe be checked and shown before it is given data
TEACHERS_CLASSES = "teacher"  # as a source: data.unlabelled, in the classes that the teacher came with
TIMM_WEIGHTS, OWN_WEIGHTS, BEST_WEIGHTS, HUB = "timm", "robustc", "auto", "hf:"
NAMED_WEIGHTS = TIMM_WEIGHTS, OWN_WEIGHTS, BEST_WEIGHTS
FOREIGN = ("timm/", HUB)  # how the architectures that timm builds begin
ONNX = "onnx"  # the arch of a teacher whose weights are an ONNX file
PREACT_RESNETS = tuple(
    f"preactresnet{depth}{variant}" for depth in (18, 34) for variant in ("", "-bare", "-raw", "-raw-bare", "-swish")
)
# timm's weights for our own architectures.
TIMM_EQUIVALENTS = {
    "resnet18": "resnet18.a1_in1k",
    "resnet34": "resnet34.a1_in1k",
    "mobilenetv2": "mobilenetv2_100.ra_in1k",
}


def named_source(source: str) -> str | None:
    return next((name for name in NAMED_SOURCES if bare(name) == bare(source)), None)


def architecture(value: Any) -> str:
    name = str(value).strip()
    if name.lower().startswith(HUB):
        repository = name[len(HUB) :].strip()
        if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(@[\w.-]+)?", repository, re.ASCII):
            raise ValueError(f"'{name[:80]}' names no hub model. Write it like hf:google/vit-base-patch16-224.")
        return HUB + repository
    if name.lower().startswith("timm/"):
        # A colon would let timm fetch a model's definition from elsewhere.
        if not re.fullmatch(r"[\w.-]+", name[5:]):
            raise ValueError(f"'{name[:60]}' is not a timm model name. Write it like timm/resnet50.")
        return name.lower()
    if wide := re.fullmatch(r"(?:wrn|wide[_-]?resnet)[_-]?(\d{1,3})[_x-](\d{1,2})([_-]swish)?", name.lower()):
        depth, factor = int(wide[1]), int(wide[2])
        if depth < 10 or (depth - 4) % 6 or not factor:
            raise ValueError("a WideResNet's depth is 10, 16, 22, 28, 34, ... and its factor is 1 or more.")
        return f"wrn-{depth}-{factor}{'-swish' if wide[3] else ''}"
    try:
        return canonical(name, ("resnet18", "resnet34", "mobilenetv2", "wrn-28-10", *PREACT_RESNETS))
    except ValueError as error:
        raise ValueError(f"{error} For a timm model write timm/NAME, and for a hub model hf:OWNER/NAME.") from None


def _with_own_weights(keys: Any, always: bool) -> Any:
    """Spell out that a hub model, or `always` any network that has them, brings its own weights."""
    try:
        arch = architecture(keys["arch"])
    except (ValueError, TypeError, KeyError):  # reported with its key
        return keys
    if keys.get("weights") == BEST_WEIGHTS:
        keys = keys | {"weights": OWN_WEIGHTS if arch == "mobilenetv2" and not always else TIMM_WEIGHTS}
    if arch.startswith(HUB) and keys.get("weights") in (None, TIMM_WEIGHTS):
        return keys | {"weights": arch}
    if always and keys.get("weights") is None and (arch.startswith(FOREIGN) or arch in TIMM_EQUIVALENTS):
        return keys | {"weights": TIMM_WEIGHTS}
    return keys


def norm_name(value: Any) -> str:
    spelling = bare(str(value)).replace("∞", "inf").replace("infinity", "inf")
    return canonical(f"l{spelling}" if f"l{spelling}" in NORMS else spelling, NORMS)


def _device(value: str) -> str:
    try:
        kind, number = read_device(value)
    except InputError as error:
        raise ValueError(error) from None
    return f"{kind}:{number}" if ":" in value else kind


def _or_auto(kind: Any) -> WrapValidator:
    """In place of the union's own check, which would report a bad number twice."""
    number = TypeAdapter(kind, config=Strict.model_config)
    return WrapValidator(lambda value, _: "auto" if bare(str(value)) == "auto" else number.validate_python(value))


def _among(*allowed: int) -> AfterValidator:
    def check(value: int) -> int:
        if value not in allowed:
            raise ValueError(f"must be {' or '.join(map(str, allowed))}, not {value}.")
        return value

    return AfterValidator(check)


Architecture = Annotated[str, BeforeValidator(architecture)]
Norm = Annotated[str, BeforeValidator(norm_name)]
ImageSize = Annotated[int, Field(ge=8, le=MAX_IMAGE_SIZE)]
Location = Annotated[str, Field(min_length=1)]
Column = Annotated[str, Field(min_length=1, max_length=1000, coerce_numbers_to_str=True)]


def is_published(source: str) -> bool:
    return source in NAMED_SOURCES or source.startswith(IMAGENET100_AT)


class Data(Strict):
    source: Location
    """`sample`, `cifar10`, `cifar100`, `fashion-mnist`, `imagenet100:FOLDER`, a folder, a table or an `.npz`: see
    [data](data.md). `teacher` is for [`pretrain`](weights.md#a-start-from-your-own-photos)."""
    image_size: ImageSize | None = None
    """The side of the square that models are given, from 8 to 1,024. If null, the images' own, up to 224."""
    channels: Annotated[int, _among(1, 3)] | None = None
    """1 or 3. If null, the arrays' own, or 3 for folders."""
    fit: Annotated[str, one_of(*FITS)] = "crop"
    """How an image becomes a square: `crop` its middle, `pad` it with black, or `squash` it."""
    white_level: Positive | None = None
    """The value of white in images with over 8 bits, such as 4095. If null, it is found from the images."""
    image_column: Column | None = None
    """In a [table](data.md#tables), where the header leaves doubt."""
    label_column: Column | None = None
    """Likewise."""
    class_level: Annotated[Count, Field(le=8)] | None = None
    """Which of [nested folders](data.md#folders) are the classes. 1, the default, is the outermost."""
    group: Column | None = None
    """A table's column, or a regular expression whose first group is taken from the file name. No
    [group](data.md#groups) is in two splits."""
    limit: Annotated[Count, Field(ge=2)] | None = None
    """Train on this many images, with the classes in proportion."""
    val_size: Count = 1000
    """Held-out images for choosing the epoch; at most a tenth of the training images."""
    split_seed: Seed = 0
    """Seeds the splits. It is apart from `seed` so that teachers and repeated runs share their test images."""
    shift: Annotated[Number, Field(ge=0, le=0.5)] = 0.125
    """The largest random shift, as a share of the side: 4 pixels at 32."""
    flip: Annotated[Literal["auto"] | bool, _or_auto(bool)] = "auto"
    """Mirror half the images. [`auto`](photos.md#what-is-chosen-for-you) does, unless that changes their class."""
    turn: Annotated[Literal["auto"] | bool, _or_auto(bool)] = False
    """Turn each image by any angle, in place of the shift. [`auto`](photos.md#what-is-chosen-for-you) does where there
    are few images, unless that makes their classes harder to tell."""
    light: Annotated[Literal["auto"] | bool, _or_auto(bool)] = "auto"
    """Make the student hold in [other light](light.md). `auto` does, except for published sets, images of up to 32 px,
    and classes that are told apart by brightness or colour."""
    crop: Annotated[Share, Field(gt=0)] | None = None
    """Random resized crops, of at least this share of the area, in place of the shift. 1 turns them off. If null, 1 up
    to 96 px; above that 0.4, or 0.9 with another `fit` than `crop`."""
    mixup: Annotated[Literal["auto"] | Share, _or_auto(Share)] = 0.0
    """This share of the images are blended with another, and their labels alike. `auto` rises from 0 to 1 as training
    shows each image from 20 to 50 times, or twice that with `train.awp`."""
    balance: bool = False
    """Draw each class equally often, and weigh them equally when choosing the epoch."""
    extra: Location | None = None
    """[More labelled images](data.md#generated-and-unlabelled-images)."""
    extra_share: Annotated[Share, Field(gt=0)] = 0.7
    """Their share of each batch."""
    unlabelled: Location | None = None
    """Images without labels, for the teacher to label."""
    strangers: Location | None = None
    """A folder of images that belong to no class, of which the student should be [not sure](not-sure.md)."""
    unlabelled_share: Annotated[Share, Field(gt=0)] | None = 1.0
    """Their share of each batch. If null, their share of all the images."""

    @model_validator(mode="after")
    def _one_other_source(self) -> Self:
        if self.extra and self.unlabelled:
            raise ValueError("give extra or unlabelled, not both. A teacher takes extra as teacher.set.data.extra.")
        return self


class Threat(Strict):
    norm: Norm = DEFAULT_NORM
    """`linf` or `l2`."""
    eps: Weight
    """The attacker's budget, on pixels from 0 to 1. If left out, 8/255, or 0.5 for `l2`."""

    @model_validator(mode="before")
    @classmethod
    def _usual_budget(cls, keys: Any) -> Any:
        if isinstance(keys, dict) and keys.get("eps") is None:
            norm = DEFAULT_NORM
            with suppress(ValueError):  # a bad name is reported under its own key
                norm = norm_name(keys.get("norm"))
            return keys | {"eps": NORMS[norm].default_eps}
        return keys

    @field_validator("eps")
    @classmethod
    def _on_the_pixel_scale(cls, eps: float, info: ValidationInfo) -> float:
        if "norm" in info.data and NORMS[info.data["norm"]].per_pixel and eps >= 1:
            raise ValueError(f"pixels run from 0 to 1, so {eps:g} would erase the image. Did you mean {eps:g}/255?")
        return eps


class Shape(Strict):
    """The options that a student and a teacher given by `arch` share."""

    width: Annotated[Positive, Field(le=8)] = 1.0
    """Scales the channels, to multiples of 8. Not for timm models."""
    stem_stride: Annotated[int, _among(1, 2, 4)] | None = None
    """How far the first layers shrink the image; 2 saves three quarters of the arithmetic of 1. If null, 1 up to 48 px,
    2 up to 96 and else 4. Not for timm models."""
    input_size: ImageSize | None = None
    """The network resizes its input to this; attacks still act on the original pixels. If null, `image_size`, or a
    fixed-size timm model's own."""
    patch_size: Annotated[Count, Field(le=64)] | None = None
    """With it, a ViT runs at the data's size."""
    mean: Annotated[tuple[Share, ...], Field(min_length=1, max_length=3)] | None = None
    """A list with a number for each channel. If null, the weights', timm's or the data's."""
    std: Annotated[tuple[Annotated[Share, Field(gt=0)], ...], Field(min_length=1, max_length=3)] | None = None
    """Likewise."""
    weights: Location | None = None
    """[Weights](weights.md) to start from: `timm`, `robustc`, `robust:NAME`, `hf:OWNER/NAME[/FILE]`, a file or a run.
    `auto` is [`robustc`](weights.md#robustcs-own-start) for a MobileNetV2 student, and else `timm`."""

    def _check_shape(self, arch: str) -> None:
        if problem := misfit(self.weights, arch, self.width):
            raise ValueError(problem)
        if self.weights == OWN_WEIGHTS and (arch, self.width) != ("mobilenetv2", 1):
            raise ValueError("robustc's own weights fit only a mobilenetv2 of width 1. Set weights to timm or null.")
        if arch.startswith(FOREIGN) and (self.width != 1 or self.stem_stride):
            raise ValueError(f"{arch} has no width or stem_stride. Set width to 1 and stem_stride to null.")
        if arch.startswith("wrn-"):
            depth, factor = map(int, arch.split("-")[1:3])
            # Two 3 x 3 convolutions to a block, in stages that are 16, 32 and 64 times the factor wide.
            if (depth - 4) // 6 * 18 * (16**2 + 32**2 + 64**2) * (factor * self.width) ** 2 > MAX_PARAMETERS:
                raise ValueError(f"{arch} at width {self.width:g} has over a billion parameters. Choose a smaller one.")
        if self.patch_size and not arch.startswith(FOREIGN):
            raise ValueError(f"{arch} has no patches. Remove patch_size, which is for ViTs.")
        if len(self.mean or ()) != len(self.std or ()) or len(self.mean or ()) == 2:
            raise ValueError("give mean and std together, each with one number for each of 1 or 3 channels.")


class Student(Shape):
    arch: Architecture
    """`resnet18`, `resnet34`, `mobilenetv2`, `wrn-DEPTH-FACTOR`, `wrn-DEPTH-FACTOR-swish`,
    [`preactresnet18`](weights.md#preactresnet), `timm/NAME`, or [`hf:OWNER/NAME`](weights.md#hub-models), which brings
    its weights."""
    input_size: Annotated[Literal["auto"] | ImageSize | None, _or_auto(ImageSize | None)] = None  # type: ignore[assignment]
    """The network resizes its input to this; attacks still act on the original pixels. If null, `image_size`, or a
    fixed-size timm model's own. [`auto`](photos.md#what-is-chosen-for-you) suits it to the images."""

    @model_validator(mode="before")
    @classmethod
    def _own_weights(cls, keys: Any) -> Any:
        return _with_own_weights(keys, always=False)

    @model_validator(mode="after")
    def _fits_the_architecture(self) -> Self:
        self._check_shape(self.arch)
        return self


class Teacher(Shape):
    recipe: Location | None = None
    """Train the [teacher](teachers.md) from this recipe, or reuse it from the cache."""
    set: dict[str, Any] = Field(default_factory=dict)
    """Changes to that recipe, or to the one that `adapt` trains by."""
    run: Location | None = None
    """Or use a finished run's student."""
    arch: Annotated[str, BeforeValidator(lambda name: name if name == ONNX else architecture(name))] | None = None
    """Or use this network, or ONNX file. It takes the student's other keys. With no `weights`, it has its own."""
    adapt: Annotated[str, one_of("auto", "none", "head", "finetune", "harden")] = "auto"
    """[How that network gets your classes](teachers.md#giving-it-your-classes): `auto`, `none`, `head`, `finetune` or
    `harden`."""
    ask: Annotated[str, one_of("auto", "once", "always")] = "auto"
    """[Ask the teacher](teachers.md#asking-once) about each image `once`, or `always`, at every step. `auto` is once
    with `views`, or for a teacher adapted by `head` or `finetune`."""
    views: Annotated[int, BeforeValidator(parse_number), Field(ge=0, le=10**6)] = 0
    """With fewer unlabelled images than this, make up the number with crops and mixes for the teacher to label."""

    @model_validator(mode="before")
    @classmethod
    def _own_weights(cls, keys: Any) -> Any:
        return _with_own_weights(keys, always=True)

    @model_validator(mode="after")
    def _exactly_one_kind(self) -> Self:
        if sum(kind is not None for kind in (self.recipe, self.run, self.arch)) != 1:
            raise ValueError("give exactly one of recipe, run or arch.")
        if self.adapt != "auto" and not self.arch:
            raise ValueError("'adapt' goes only with 'arch'. To adapt a run's student, give the run as 'weights'.")
        if self.arch == ONNX and self.adapt not in ("auto", "none"):
            raise ValueError("an ONNX file cannot be trained. Set adapt to none, or give the model as a checkpoint.")
        if self.views and self.ask == "always":
            raise ValueError("'views' are for a teacher that is asked once. Set views to 0, or ask to auto.")
        if self.arch and not self.weights:
            raise ValueError(f"{self.arch} needs 'weights', since it has no pretrained ones of its own. Give a file.")
        shaped = [key for key, field in Shape.model_fields.items() if getattr(self, key) != field.default]
        if shaped and not self.arch:
            raise ValueError(
                f"'{shaped[0]}' goes only with 'arch'. For a teacher's recipe, write teacher.set.student.{shaped[0]}."
            )
        self._check_shape(self.arch or "")
        return self


class Attack(Strict):
    name: Annotated[str, one_of("pgd", "rs_fgsm", "n_fgsm")] = "pgd"
    """The attack used in training: `pgd`, `rs_fgsm` or `n_fgsm`."""
    steps: Annotated[Count, Field(le=1000)] | None = Field(default=None, validate_default=True)
    """For `pgd`. If null, 10."""
    step_size: Positive | None = None
    """If null, 2.5 eps / steps and at most 1.25 eps, which is 2/255 at the other defaults; eps for `n_fgsm`."""
    warmup: Share = 0.0
    """The share of the steps after which the training budget, rising from 0, is whole."""

    @field_validator("steps")
    @classmethod
    def _steps_of_this_attack(cls, steps: int | None, info: ValidationInfo) -> int:
        name = info.data.get("name", "pgd")
        if name != "pgd" and steps not in (None, 1):
            raise ValueError(f"{name} takes one step. Remove 'steps', or use pgd.")
        return steps or (10 if name == "pgd" else 1)


class Train(Strict):
    epochs: Annotated[Literal["auto"] | Count, _or_auto(Count)] = 100
    """Passes over the training images. [`auto`](photos.md#what-is-chosen-for-you) suits them to the images."""
    minutes: Annotated[Positive, Field(le=10**6)] | None = None
    """Train the student for [about this long](training.md#training-for-a-given-time), in place of `epochs`."""
    epoch_steps: Count | None = None
    """Make an epoch this many steps in place of one pass, so that a run takes as long whatever the number of images."""
    batch_size: Annotated[Count, Field(ge=2)] = 128
    """A short last batch is dropped."""
    micro_batch_size: Annotated[Count, Field(ge=2)] | None = None
    """Accumulate gradients over parts of at most this many images, to save memory."""
    max_steps: Count | None = None
    """Stop after this many steps, with the schedule squeezed to fit."""
    input_size: Annotated[Literal["auto"] | ImageSize | None, _or_auto(ImageSize | None)] = None
    """Learn at this size, and keep the student at `student.input_size`. [`auto`](photos.md#what-is-chosen-for-you)
    makes up for the crops. If null, the two are the same."""
    optimizer: Annotated[str, one_of("sgd", "adamw", "muon")] = "sgd"
    """`sgd`, [`muon`](training.md#speed), or `adamw`, under which biases, norms and a ViT's embeddings
    do not decay."""
    lr: Annotated[Literal["auto"] | Positive, _or_auto(Positive)] = 0.1
    """The peak rate, or `auto` for [one that suits](teachers.md#rates) the network and the optimiser."""
    lr_scale: Annotated[Literal["auto"] | Positive, _or_auto(Positive)] = 1.0
    """Multiplies the rate that `lr: auto` picks. Its own `auto` follows [the size of the start's
    weights](teachers.md#rates)."""
    head_lr: Positive | None = None
    """The last layer's peak rate, for a new head. If null, `lr`."""
    momentum: Annotated[Share, Field(lt=1)] = 0.9
    """AdamW's first beta, if that is the optimiser."""
    weight_decay: Weight = 5e-4
    """Decoupled under AdamW."""
    schedule: Annotated[str, one_of("one_cycle", "cosine", "step")] = "one_cycle"
    """`one_cycle` (up and down in straight lines), `cosine` or `step`."""
    warmup: Annotated[Share, Field(lt=1)] | None = None
    """The share of the steps over which the rate rises. If null, 0.3 for `one_cycle` and else 0."""
    milestones: tuple[Share, ...] = (0.5, 0.75)
    """For `step`: the shares of training at which the rate falls tenfold."""
    clip_grad_norm: Positive | None = None
    """The longest gradient allowed."""
    label_smoothing: Annotated[Share, Field(lt=1)] = 0.0
    """This and the next seven are [options for any method](methods.md#options-for-any-method)."""
    grad_align: Weight = 0.0
    """GradAlign's weight."""
    igdm: Weight = 0.0
    """IGDM's final weight."""
    anchor: Weight = 0.0
    """The weight on a pretrained student's staying near its first feature maps."""
    awp: Share = 0.0
    """AWP's radius."""
    average: Annotated[str, one_of("none", "ema", "swa")] | None = None
    """`none`, `ema` or `swa`. If null, the method's own."""
    ema_decay: Annotated[Share, Field(lt=1)] = 0.999
    """For `ema`."""
    swa_start: Annotated[Share, Field(lt=1)] = 0.5
    """For `swa`."""
    keep: Annotated[str, one_of("best", "last")] = "best"
    """The `best` epoch on held-out images, or the `last`."""
    device: Annotated[str, AfterValidator(_device)] = "auto"
    """`auto`, `cpu`, `mps` (Apple's GPU, which `auto` never takes), `cuda` or `cuda:N`."""
    tuned: bool = True
    """`false` selects the plain path. See [speed](training.md#speed)."""
    capture: bool = True
    """On the tuned path, use a CUDA graph."""
    compile: bool = False
    """On the tuned path, use `torch.compile`."""
    precision: Annotated[str, one_of("auto", "fp32", "bf16", "fp16")] = "auto"
    """`fp32`, `bf16`, `fp16`, or `auto`: on the tuned path, bf16 where the hardware has it and fp16 on older GPUs."""
    tensorboard: bool = False
    """Also log each epoch under the run's `tensorboard/`. It needs the `tensorboard` extra."""

    @property
    def peak_lr(self) -> float:
        assert self.lr != "auto", "a rate is chosen once the network is known"
        return self.lr

    @property
    def epoch_count(self) -> int:
        assert self.epochs != "auto", "they are chosen once the images are known"
        return self.epochs


class Evaluate(Strict):
    suite: Annotated[str, one_of(*SUITES, "none")] = "quick"
    """The check at the end of the run, or `none`. See [evaluation](evaluation.md)."""
    limit: Count | None = 1000
    """Its number of images; null for all."""
    split: Annotated[str, one_of("test", "val")] = "test"
    """`test`, or `val` for the held-out training images, on which to [choose settings](evaluation.md#sweeps)."""


class MethodName(Strict):
    name: Annotated[str, BeforeValidator(method_name)]


def _method(keys: Any) -> Any:
    if not isinstance(keys, dict):
        return keys
    name = MethodName.model_validate({key: keys[key] for key in keys if key == "name"}).name
    return options_of(name).model_validate(keys | {"name": name})


class Recipe(Strict):
    description: str = ""
    """Shown by `recipes list`."""
    seed: Seed = 0
    """Seeds the weights, the order of batches, augmentation and attacks."""
    data: Data
    threat: Threat = Threat.model_validate({})
    teacher: Teacher | None = None
    student: Student
    method: Annotated[SerializeAsAny[MethodOptions], BeforeValidator(_method)]
    """`starship`, `road`, `trades`, or any other [method](methods.md), with its options beside it."""
    attack: Attack = Attack()
    train: Train = Train()
    evaluate: Evaluate = Evaluate()
    natural_twin: bool = False
    """Also train the [demo](demo.md)'s ordinary model."""
    without_teacher: dict[str, Any] = Field(default_factory=dict)
    """Changes that apply when the teacher is removed with `--set teacher=null`, such as another method."""
    without_gpu: dict[str, Any] = Field(default_factory=dict)
    """[Changes that apply](#a-smaller-job-without-a-gpu) when training is on a CPU."""

    @property
    def passes(self) -> int:
        """Through the student, for each image of a step. A backward pass counts as one for pixels, one for weights."""
        learning = 3 * (1 + bool(self.train.awp))
        return learning + 2 * (self.attack.steps or 1) * self.method.uses_attack + bool(self.train.anchor)

    @property
    def attacks_teacher(self) -> bool:
        return self.method.name in ATTACK_THEIR_TEACHER or bool(self.train.igdm)
