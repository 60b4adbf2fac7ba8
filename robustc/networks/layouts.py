"""Other projects' names for a network's tensors, turned into ours, with what each layout implies about its input."""

from dataclasses import replace

from robustc.networks.build import Traits
from robustc.networks.hub_config import IMAGENET
from robustc.networks.renaming import Tensors, renamed, without
from robustc.networks.robustbench import CIFAR, HALVES, known_by_name
from robustc.networks.transformers_layouts import from_transformers
from robustc.networks.wrappers import Unwrapped
from robustc.recipe.schema import FOREIGN, PREACT_RESNETS

_BLOCKS_BEFORE = (0, 1, 3, 6, 10, 13, 16)  # each of MobileNetV2's stages
_TIMM_MOBILENETV2 = (
    (r"^conv_stem", "features.0.0"),
    (r"^bn1", "features.0.1"),
    (r"^conv_head", "features.18.0"),
    (r"^bn2", "features.18.1"),
    (r"^classifier", "classifier.1"),
    (r"^blocks\.([0-6])\.(\d)", lambda match: f"features.{1 + _BLOCKS_BEFORE[int(match[1])] + int(match[2])}.conv"),
    # The first block has no expansion, so its layers come one place earlier.
    (r"(?<=^features\.1\.conv\.)conv_dw", "0.0"),
    (r"(?<=^features\.1\.conv\.)conv_pw", "1"),
    (r"(?<=^features\.1\.conv\.)bn2", "2"),
    (r"conv_pwl", "2"),
    (r"conv_pw", "0.0"),
    (r"conv_dw", "1.0"),
    (r"bn1", "0.1"),
    (r"bn2", "1.1"),
    (r"bn3", "3"),
)
_SWISH = (
    (r"^init_conv", "conv1"),
    (r"^layer\.(\d)\.block", lambda match: f"block{int(match[1]) + 1}.layer"),
    (r"\.batchnorm_(\d)", lambda match: f".bn{int(match[1]) + 1}"),
    (r"\.conv_(\d)", lambda match: f".conv{int(match[1]) + 1}"),
    (r"^batchnorm\.", "bn1."),
    (r"^logits", "fc"),
)
_SWISH_PREACT = (
    (r"^conv_2d\.", "conv1."),
    (r"^layer_(\d)", r"stages.\1"),
    (r"\.batchnorm_(\d)", lambda match: f".bn{int(match[1]) + 1}"),
    (r"\.conv_2d_", ".conv"),
    (r"\.shortcut\.", ".shortcut.0."),
    (r"^batchnorm\.", "bn."),
    (r"^logits", "fc"),
)


def translate(file: Unwrapped, arch: str, stem: str = "") -> tuple[Tensors, Traits]:
    """Under the names of `arch`'s backbone. A layout that is not known keeps its names, and will not fit.

    `stem` is the file's name, by which RobustBench's are known.
    """
    tensors, traits = _translate(file.tensors, arch)
    known = known_by_name(stem, len(tensors.get("fc.bias", ())))
    if arch in PREACT_RESNETS and traits.arch is None:
        raw = "-raw" in arch or (known is not None and known.raw_shortcuts)
        traits = replace(traits, arch=arch.partition("-")[0] + "-raw" * raw + "-bare" * ("bn.weight" not in tensors))
    if statistics := file.statistics or (known and known.statistics):
        mean, std = (list(each) * (_channels(tensors) // len(each) or 1) for each in statistics)
        size = 224 if _has_imagenet_stem(tensors) else traits.input_size
        traits = replace(traits, mean=mean, std=std, input_size=size, states_normalisation=True)
    return tensors, traits


def _channels(tensors: Tensors) -> int:
    first = tensors.get("conv1.weight")
    return first.shape[1] if first is not None and first.dim() == 4 else 3


def _has_imagenet_stem(tensors: Tensors) -> bool:
    return "conv1.weight" in tensors and tensors["conv1.weight"].shape[2:] == (7, 7)


def _translate(tensors: Tensors, arch: str) -> tuple[Tensors, Traits]:
    tensors = from_transformers(tensors)
    if arch.startswith(FOREIGN):
        return tensors, Traits()
    if arch == "mobilenetv2" and "conv_stem.weight" in tensors:
        tensors = renamed(tensors, _TIMM_MOBILENETV2)
    if arch.startswith("wrn-") and "init_conv.weight" in tensors:
        return _from_swish(tensors, arch)
    if arch in PREACT_RESNETS and "conv_2d.weight" in tensors:
        tensors = renamed(tensors, _SWISH_PREACT)
        mean, std = CIFAR.get(len(tensors.get("fc.bias", ())), HALVES)
        return tensors, Traits(arch=f"{arch.partition('-')[0]}-swish", stem_stride=1, mean=mean, std=std)
    if arch == "mobilenetv2" or _has_imagenet_stem(tensors):  # torchvision's
        return tensors, Traits(stem_stride=4, input_size=224, mean=IMAGENET[0], std=IMAGENET[1])
    # TRADES and its descendants take [0, 1] pixels as they are.
    channels = _channels(tensors)
    traits = Traits(stem_stride=1, mean=[0.0] * channels, std=[1.0] * channels)
    if arch.startswith("wrn-"):
        return _from_trades_wide(tensors), traits
    if arch in PREACT_RESNETS:
        stages = r"^layer(\d)", lambda match: f"stages.{int(match[1]) - 1}"
        return renamed(tensors, (stages, (r"^linear\.", "fc."))), traits
    return renamed(tensors, ((r"\.shortcut\.", ".downsample."), (r"^linear\.", "fc."))), traits


def _from_trades_wide(tensors: Tensors) -> Tensors:
    # TRADES builds a sub_block1 and never calls it.
    tensors = without(tensors, "sub_block1.")
    per_stage = len({name.split(".")[2] for name in tensors if name.startswith("block1.layer.")})
    in_a_row = r"^block(\d)\.layer\.(\d+)", lambda match: f"blocks.{(int(match[1]) - 1) * per_stage + int(match[2])}"
    return renamed(tensors, (in_a_row, ("convShortcut", "shortcut")))


def _from_swish(tensors: Tensors, arch: str) -> tuple[Tensors, Traits]:
    tensors = _from_trades_wide(renamed(tensors, _SWISH))
    mean, std = CIFAR.get(len(tensors.get("fc.bias", ())), HALVES)
    if "mean" in tensors and "std" in tensors:
        mean, std = (tuple(tensors.pop(name).flatten().tolist()) for name in ("mean", "std"))
    return tensors, Traits(arch=f"{arch.removesuffix('-swish')}-swish", stem_stride=1, mean=mean, std=std)
