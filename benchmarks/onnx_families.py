"""Do the ONNX files that torch writes get gradient attacks, and the same figures as their modules?

Each family is built with random weights, exported by both of `torch.onnx`'s exporters, and evaluated on images that are
labelled with its own answers. The budget is the one at which its module keeps about half of them.
"""

import argparse
import logging
import tempfile
import warnings
from pathlib import Path

import timm
import torch
import transformers
from torch import nn

from robustc.evaluation.request import read_request
from robustc.evaluation.suite import measuring, run_suite
from robustc.manifest import ThreatRecord
from robustc.models.images import load_images
from robustc.models.stated import read_stated
from robustc.open_model import open_model

SIDE, CLASSES, IMAGES = 64, 5, 16
_VIT = {"img_size": SIDE, "depth": 2}
TIMM = {
    **{name: {} for name in ("test_resnet", "test_efficientnet", "test_convnext", "test_nfnet", "test_byobnet")},
    **{name: {} for name in ("mobilenetv3_small_050", "regnety_002", "ghostnet_050", "tf_efficientnet_lite0")},
    **{name: {} for name in ("mobilevit_xxs", "edgenext_xx_small", "efficientvit_b0")},
    "densenet121": {"block_config": (2, 2)},
    "poolformer_s12": {},
    "pvt_v2_b0": {"depths": (1, 1, 1, 1)},
    "vit_tiny_patch16_224": _VIT,
    "deit_tiny_distilled_patch16_224": _VIT,
    "eva02_tiny_patch14_224": {"img_size": SIDE, "depth": 2, "patch_size": 16},
    "xcit_nano_12_p16_224": _VIT,
    "swin_tiny_patch4_window7_224": {"img_size": SIDE, "depths": (2, 2), "num_heads": (3, 6), "window_size": 4},
}
_SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
_EAGER = {"attn_implementation": "eager"}  # dynamo cannot export these two with fused attention
TRANSFORMERS = {
    "ViT": _SMALL,
    "DeiT": _SMALL,
    "Dinov2": _SMALL | {"patch_size": 16},
    "Beit": _SMALL | {"use_relative_position_bias": True} | _EAGER,
    "Swin": {"embed_dim": 16, "depths": [2, 2], "num_heads": [2, 2], "window_size": 4} | _EAGER,
    "ConvNextV2": {"hidden_sizes": [16] * 4, "depths": [1] * 4},
    "ResNet": {"hidden_sizes": [16] * 4, "depths": [1] * 4},
    "MobileNetV2": {"depth_multiplier": 0.35},
}


class Centred(nn.Module):
    """Random weights give every image the same class, until the logits are standardised."""

    def __init__(self, network, x):
        super().__init__()
        self.network, self.mean, self.std = network, 0, 1
        for norm in (each for each in network.modules() if isinstance(each, nn.BatchNorm2d)):
            norm.momentum = None
            norm.reset_running_stats()
        with torch.no_grad():
            self.train()(x)
            self.std, self.mean = torch.std_mean(self.eval()(x), 0)

    def forward(self, x):
        scores = self.network(2 * x - 1)
        return (getattr(scores, "logits", scores) - self.mean) / self.std


def build(name):
    if name in TIMM:
        return timm.create_model(name, num_classes=CLASSES, **TIMM[name])
    config = getattr(transformers, f"{name}Config")(image_size=SIDE, num_labels=CLASSES, **TRANSFORMERS[name])
    return getattr(transformers, f"{name}ForImageClassification")(config)


def figures(source, data, budgets):
    """How many images are right, and how many survive PGD at each budget. Or why it has no gradients."""
    with measuring(torch.device("cpu")):
        model, images = load_images(open_model(source, read_stated(mean=0, std=1), "cpu"), data, None)
        if model.why_no_gradients:
            return model.why_no_gradients
        requests = (read_request(ThreatRecord(norm="linf", eps=eps), attacks="pgd-5") for eps in budgets)
        return [int(run_suite(model, images.given, request, reuse=False).robust.sum()) for request in requests]


def row(name, folder):
    torch.manual_seed(0)
    x = nn.functional.interpolate(torch.rand(IMAGES, 3, 4, 4), SIDE, mode="bilinear").mul(255).round() / 255
    module = Centred(build(name), x)
    data, budgets = (x, module(x).argmax(1)), [4.0**-power for power in range(3, 9)]
    left = figures(module, data, budgets)
    budgets = [0, min(zip(budgets, left, strict=True), key=lambda pair: abs(pair[1] - IMAGES / 2))[0]]
    cells = [figures(module, data, budgets)]
    for dynamo in (False, True):
        free = {"dynamic_shapes": ({0: "n"},), "verbose": False} if dynamo else {"dynamic_axes": {"x": {0: "n"}}}
        torch.onnx.export(
            module, (x[:2],), file := folder / f"{name}-{dynamo}.onnx", input_names=["x"], dynamo=dynamo, **free
        )
        cells.append(figures(file, data, budgets))
    return cells


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=[*TIMM, *TRANSFORMERS])
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    print(f"| Clean and robust, of {IMAGES} | Module | TorchScript's file | dynamo's file |\n|---|---|---|---|")
    unlike = []
    with tempfile.TemporaryDirectory() as folder:
        for name in parser.parse_args().families:
            cells = row(name, Path(folder))
            print(f"| {name} | {' | '.join(str(cell).strip('[]') for cell in cells)} |", flush=True)
            unlike += [name] * any(cell != cells[0] for cell in cells)
    raise SystemExit(f"These differ: {', '.join(unlike)}" if unlike else 0)
