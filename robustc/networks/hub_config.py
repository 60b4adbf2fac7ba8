"""What the JSON files beside a hub model's weights say about it. They are read as data: no code of theirs is run."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from robustc.errors import InputError
from robustc.files import read_json
from robustc.manifest import TimmDefinition
from robustc.networks.build import Traits
from robustc.recipe.schema import MAX_IMAGE_SIZE

Json = dict[str, Any]

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_HALVES = (0.5,) * 3, (0.5,) * 3
_CLIP = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
_ACTIVATIONS = {"gelu": "gelu", "quick_gelu": "quick_gelu", "gelu_pytorch_tanh": "gelu_tanh", "gelu_new": "gelu_tanh"}
# transformers may leave its defaults out of a config.
_VIT_BASE = {"hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12, "intermediate_size": 3072}
_DINOV2 = _VIT_BASE | {"patch_size": 14, "layer_norm_eps": 1e-6, "mlp_ratio": 4}
_DEFAULTS: dict[str, Json] = {
    "vit": _VIT_BASE | {"patch_size": 16, "layer_norm_eps": 1e-12},
    "deit": _VIT_BASE | {"patch_size": 16, "layer_norm_eps": 1e-12},
    "dinov2": _DINOV2,
    "dinov2_with_registers": _DINOV2 | {"patch_size": 16, "num_register_tokens": 4},
    "clip": _VIT_BASE | {"patch_size": 32, "layer_norm_eps": 1e-5, "hidden_act": "quick_gelu"},
    "siglip": _VIT_BASE | {"patch_size": 16, "layer_norm_eps": 1e-6, "hidden_act": "gelu_pytorch_tanh"},
}


@dataclass(frozen=True)
class HubConfig:
    config: Json
    preprocessing: Json

    @classmethod
    def read(cls, folder: Path) -> "HubConfig":
        files = (folder / name for name in ("config.json", "preprocessor_config.json"))
        return cls(*(read_json(file, "Download it again.") if file.is_file() else {} for file in files))

    @property
    def kind(self) -> str | None:
        """`timm`, or transformers' name for the family."""
        if "architecture" in self.config:
            return "timm"
        return str(self.config.get("model_type", "")).removesuffix("_vision_model") or None

    @property
    def vision(self) -> Json:
        """The settings of the image network, which CLIP and SigLIP keep beside those of a text one."""
        return self.config | (self.config.get("vision_config") or {})

    @property
    def labels(self) -> list[str] | None:
        """The name of each output."""
        names = self.config.get("label_names") or self.config.get("labels") or self.config.get("id2label")
        if isinstance(names, dict):
            names = [names.get(str(row), "") for row in range(len(names))]
        return [str(name) for name in names] if isinstance(names, list) else None

    def traits(self, traits: Traits) -> Traits:
        """`traits`, with what these files say about the input. Raises ValueError if that is nonsense."""
        stated = self._stated(traits)
        size = stated.input_size
        if size is not None and not (isinstance(size, int) and 0 < size <= MAX_IMAGE_SIZE):
            raise ValueError(f"the image size {size}")
        mean, std = (_per_channel(values) for values in (stated.mean, stated.std))
        if len(mean or ()) != len(std or ()) or (std and min(std) <= 0):
            raise ValueError(f"the mean {mean} and std {std}")
        said = bool(self.config.get("pretrained_cfg") or self.preprocessing)
        return replace(stated, mean=mean, std=std, states_normalisation=said or stated.states_normalisation)

    def _stated(self, traits: Traits) -> Traits:
        if of_timm := self.config.get("pretrained_cfg"):
            return replace(traits, mean=of_timm["mean"], std=of_timm["std"], input_size=of_timm["input_size"][-1])
        if self.kind in (None, "timm"):
            return traits
        mean, std = self.preprocessing.get("image_mean"), self.preprocessing.get("image_std")
        if self.preprocessing.get("do_normalize") is False:
            mean, std = [0.0] * 3, [1.0] * 3
        return replace(
            traits,
            mean=mean or traits.mean,
            std=std or traits.std,
            input_size=self.vision.get("image_size") or traits.input_size,
            processed_size=self._processed_size(),
            # A ConvNeXt's is for its last norm alone.
            norm_eps=None if str(self.kind).startswith("convnext") else self.vision.get("layer_norm_eps"),
        )

    def check_activation(self) -> None:
        """For a network that is named apart from its weights: no tensor's shape would show another activation."""
        settings = _DEFAULTS.get(self.kind or "", {}) | self.vision
        if settings.get("hidden_act", "gelu") != "gelu" and "num_attention_heads" in settings:
            raise InputError(
                f"These weights use the activation {settings['hidden_act']}, and timm's ViTs use gelu. "
                "Set arch to their hf:OWNER/NAME."
            )

    def described(self, arch: str, traits: Traits) -> Traits:
        """`traits`, with the network itself, and its family's usual input wherever nothing says otherwise."""
        try:
            if self.kind == "timm":
                definition, usual = _of_timm(self.config), (None, None)
            elif self.kind in _FAMILIES:
                define, usual = _FAMILIES[self.kind]
                definition = define(_DEFAULTS.get(self.kind, {}) | self.vision)
            else:
                raise _Unsupported(f"is of the kind '{str(self.kind)[:40]}'" if self.kind else "names no architecture")
            # timm's first configs kept these settings at the top.
            flat = {"pretrained_cfg": self.config} if self.kind == "timm" and "mean" in self.config else {}
            own = replace(self, config=flat | self.config).traits(Traits())
        except _Unsupported as reason:
            raise InputError(
                f"{arch} {reason}, which robustc cannot build. It builds timm's models and transformers' ViT, DeiT, "
                "DINOv2, CLIP, SigLIP, ResNet and ConvNeXt. Look for this model in timm, and give timm/NAME."
            ) from None
        except (LookupError, TypeError, ValueError, AttributeError, ZeroDivisionError) as error:
            raise InputError(f"The config.json of {arch} is damaged, at {str(error)[:80]}. Use timm/NAME.") from None
        sizes = traits.processed_size, traits.input_size, own.processed_size, own.input_size
        return replace(
            traits,
            definition=definition,
            input_size=next(filter(None, sizes), None if self.kind == "timm" else 224),
            norm_eps=own.norm_eps or _DEFAULTS.get(self.kind, {}).get("layer_norm_eps"),
            mean=traits.mean or own.mean or usual[0],
            std=traits.std or own.std or usual[1],
        )

    def _processed_size(self) -> int | None:
        crops = self.preprocessing.get("do_center_crop", True) and self.preprocessing.get("crop_size")
        size = crops or self.preprocessing.get("size")
        if isinstance(size, dict):
            size = size.get("height") or size.get("shortest_edge")
        return size if isinstance(size, int) else None


class _Unsupported(Exception):
    pass


def _per_channel(values: Any) -> list[float] | None:
    if values is None:
        return None
    numbers = [float(value) for value in ([values] * 3 if isinstance(values, int | float) else values)]
    if not numbers or not all(map(math.isfinite, numbers)):
        raise ValueError(f"the mean or std {values}")
    return numbers


def _require(settings: Json, **values: Any) -> None:
    for key, value in values.items():
        if settings.get(key, value) != value:
            raise _Unsupported(f"has {key} = {str(settings[key])[:40]}")


def _classifies(settings: Json) -> bool:
    return any("ForImageClassification" in name for name in settings.get("architectures") or ())


def _of_timm(config: Json) -> TimmDefinition:
    options = {key: value for key, value in (config.get("model_args") or {}).items() if key != "num_classes"}
    return TimmDefinition(name=config["architecture"], options=options)


def _vit(settings: Json, name: str = "vit_base_patch16_224", **options: Any) -> TimmDefinition:
    if (activation := settings.get("hidden_act", "gelu")) not in _ACTIVATIONS:
        raise _Unsupported(f"has hidden_act = {str(activation)[:40]}")
    sizes = {
        "patch_size": settings["patch_size"],
        "embed_dim": settings["hidden_size"],
        "depth": settings["num_hidden_layers"],
        "num_heads": settings["num_attention_heads"],
        # timm rounds the product of this and the width down, so an inexact ratio could lose a unit.
        "mlp_ratio": (settings["intermediate_size"] + 0.5) / settings["hidden_size"],
        "qkv_bias": settings.get("qkv_bias", True),
        "act_layer": _ACTIVATIONS[activation],
    }
    return TimmDefinition(name=name, options=sizes | options)


def _deit(settings: Json) -> TimmDefinition:
    if "DeiTForImageClassificationWithTeacher" in (settings.get("architectures") or ()):
        return _vit(settings, "deit_base_distilled_patch16_224")
    return _vit(settings, reg_tokens=1)  # no head reads the distillation token, so it is only a register


def _dinov2(settings: Json) -> TimmDefinition:
    registers = settings.get("num_register_tokens", 0)
    name, hidden = "vit_base_patch14_dinov2", int(settings["hidden_size"] * settings["mlp_ratio"])
    options: Json = {"reg_tokens": registers, "no_embed_class": bool(registers)}
    if settings.get("use_swiglu_ffn"):
        name, hidden = "vit_giant_patch14_dinov2", 2 * ((int(hidden * 2 / 3) + 7) // 8 * 8)
        options["act_layer"] = "silu"
    definition = _vit(settings | {"intermediate_size": hidden}, name, **options)
    return definition.model_copy(update={"pools_token_and_mean": True, "antialias": bool(registers)})


def _clip(settings: Json) -> TimmDefinition:
    pooling: Json = {"global_pool": "avg", "final_norm": False, "fc_norm": False} if _classifies(settings) else {}
    return _vit(settings, pre_norm=True, **pooling)


def _siglip(settings: Json) -> TimmDefinition:
    by_attention = not _classifies(settings) and settings.get("vision_use_head", True)
    return _vit(settings, class_token=False, global_pool="map" if by_attention else "avg", fc_norm=False)


def _resnet(settings: Json) -> TimmDefinition:
    _require(
        settings, embedding_size=64, hidden_act="relu", downsample_in_first_stage=False, downsample_in_bottleneck=False
    )
    name, expansion = ("resnet18", 1) if settings.get("layer_type") == "basic" else ("resnet50", 4)
    channels = [size // expansion for size in settings["hidden_sizes"]]
    return TimmDefinition(name=name, options={"layers": settings["depths"], "channels": channels})


def _convnext(settings: Json) -> TimmDefinition:
    _require(settings, hidden_act="gelu", num_stages=4, patch_size=4)
    name = f"{settings['model_type']}_tiny"
    return TimmDefinition(name=name, options={"depths": settings["depths"], "dims": settings["hidden_sizes"]})


_FAMILIES: dict[str, tuple[Callable[[Json], TimmDefinition], tuple]] = {
    "vit": (_vit, _HALVES),
    "deit": (_deit, _HALVES),
    "dinov2": (_dinov2, IMAGENET),
    "dinov2_with_registers": (_dinov2, IMAGENET),
    "clip": (_clip, _CLIP),
    "siglip": (_siglip, _HALVES),
    "resnet": (_resnet, IMAGENET),
    "convnext": (_convnext, IMAGENET),
    "convnextv2": (_convnext, IMAGENET),
}
