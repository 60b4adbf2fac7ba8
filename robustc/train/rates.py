"""The learning rate that suits a network."""

import torch
from torch import nn

from robustc.console import warn
from robustc.recipe.schema import Train

# By optimiser: with BatchNorm, which makes a layer's scale harmless; without it from scratch; without it, pretrained.
_RATES = {"adamw": (3e-3, 1e-3, 1e-4), "sgd": (0.1, 0.1, 0.01), "muon": (0.1, 0.1, 0.01)}
_FROM_OWN_START = 0.5  # it is robust already, so it has less to change and more to lose
_USUAL_WEIGHT = 0.132  # in timm's MobileNetV2, on which AdamW's rate was chosen
_RUINOUS = 10  # times the rate that suits


def with_suited_rate(options: Train, network: nn.Module, pretrained: bool, own_start: bool = False) -> Train:
    """`lr: auto` becomes a number. A number that would wipe out what the network has learned gets a warning."""
    normalised = any(isinstance(module, nn.BatchNorm2d) for module in network.modules())
    suited = _RATES[options.optimizer][0 if normalised else 1 + pretrained]
    if options.lr == "auto":
        scale = options.lr_scale
        if scale == "auto":
            scale = _weight_size(network) if normalised and pretrained and options.optimizer == "adamw" else 1
        return options.model_copy(update={"lr": suited * scale * (_FROM_OWN_START if own_start else 1)})
    if pretrained and options.peak_lr > _RUINOUS * suited:
        warn(
            f"train.lr={options.lr:g} is {options.peak_lr / suited:.0f} times the rate that suits this pretrained "
            "network, and may wipe out what it has learned. Set train.lr=auto."
        )
    return options


def _weight_size(network: nn.Module) -> float:
    """Of the median convolution, in usual ones. Rounded, so that every machine finds the same.

    BatchNorm hides the size of the weights from the outputs, and AdamW's steps take no notice of it. So one rate
    changes torchvision's ResNet-18 seven times as fast as timm's.
    """
    weights = (module.weight.detach() for module in network.modules() if isinstance(module, nn.Conv2d))
    size = torch.stack([weight.square().mean().sqrt() for weight in weights]).median()
    return float(f"{size / _USUAL_WEIGHT:.2g}")
