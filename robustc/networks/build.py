"""From a recipe's choice of network to a complete description of it, and from that to a Classifier."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torch import nn

from robustc.errors import InputError, first_line
from robustc.manifest import ModelSpec, TimmDefinition
from robustc.networks.classifier import Classifier
from robustc.networks.mobilenetv2 import MobileNetV2
from robustc.networks.preact_resnet import PreActResNet
from robustc.networks.resnet import BLOCKS, ResNet
from robustc.networks.wide_resnet import WideResNet
from robustc.recipe.schema import PREACT_RESNETS, Shape


@dataclass(frozen=True)
class Traits:
    """How some trained weights expect to be run, as far as their files tell. The recipe's own keys come first."""

    arch: str | None = None
    stem_stride: int | None = None
    input_size: int | None = None
    patch_size: int | None = None
    norm_eps: float | None = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    processed_size: int | None = None  # what their preprocessor makes, which may not be the size they were stored at
    definition: TimmDefinition | None = None
    levels: bool = False
    states_normalisation: bool | None = None  # if not, `mean` and `std` are only what is usual for the layout


def specify(
    arch: str,
    shape: Shape,
    *,
    class_count: int,
    channels: int,
    image_size: int,
    statistics: tuple[list[float], list[float]],
    traits: Traits | None = None,
    frozen: bool = False,
) -> ModelSpec:
    """A `frozen` network keeps the input size that it was trained at. One that learns takes the data's, if it can."""
    traits = traits or Traits()
    mean, std = statistics
    trained_size = (frozen and traits.processed_size) or traits.input_size
    own_size, stem_stride = trained_size if frozen else None, None
    by_timm = traits.definition is not None or arch.startswith("timm/")
    if by_timm:
        from robustc.networks.timm_adapter import timm_config

        config = timm_config(traits.definition.name if traits.definition else arch.removeprefix("timm/"))
        mean, std = config.mean, config.std
        if (frozen or config.fixed_input_size) and not shape.patch_size:
            own_size = trained_size or config.input_size[-1]
    input_size = shape.input_size or own_size or image_size
    if not by_timm:
        by_size = 1 if input_size <= 48 else 2 if input_size <= 96 else 4
        stem_stride = shape.stem_stride or traits.stem_stride or by_size
    mean, std = list(shape.mean or traits.mean or mean), list(shape.std or traits.std or std)
    if len(mean) < channels:
        raise InputError(f"This {arch} takes grey images and the data is in colour. Set data.channels=1.")
    return ModelSpec(
        arch=traits.arch or arch,
        width=shape.width,
        stem_stride=stem_stride,
        class_count=class_count,
        channels=channels,
        image_size=image_size,
        input_size=input_size,
        mean=mean,
        std=std,
        patch_size=shape.patch_size or traits.patch_size,
        norm_eps=traits.norm_eps,
        definition=traits.definition,
        levels=traits.levels,
    )


def build(spec: ModelSpec) -> Classifier:
    """A freshly initialised network."""
    if spec.graph:
        from robustc.networks.onnx_network import OnnxBackbone

        return Classifier(OnnxBackbone(Path(spec.graph), spec.class_count), spec)
    if not spec.built_by_timm:
        return Classifier(_own_backbone(spec), spec)

    from robustc.networks.timm_adapter import TimmBackbone

    try:
        model = Classifier(TimmBackbone(spec), spec)
        model.feature_count()
    except (RuntimeError, AssertionError, ValueError, TypeError) as error:
        raise InputError(
            f"{spec.arch} does not run at {spec.input_size} px ({first_line(error)}). "
            "Set its input_size to a size that it takes, such as 224, and a patch_size only for a ViT."
        ) from None
    return model


def _own_backbone(spec: ModelSpec) -> nn.Module:
    common = spec.stem_stride or 1, len(spec.mean), spec.class_count
    if spec.arch in BLOCKS:
        return ResNet(BLOCKS[spec.arch], spec.width, *common)
    if spec.arch in PREACT_RESNETS:
        resnet, _, variant = spec.arch.removeprefix("preact").partition("-")
        return PreActResNet(BLOCKS[resnet], spec.width, *common, variant)
    if spec.arch == "mobilenetv2":
        return MobileNetV2(spec.width, *common)
    if spec.arch.startswith("wrn-"):
        depth, factor = map(int, spec.arch.split("-")[1:3])
        return WideResNet(depth, factor * spec.width, *common, swish=spec.arch.endswith("-swish"))
    raise InputError(f"This robustc has no architecture '{spec.arch}'. Upgrade robustc.")
