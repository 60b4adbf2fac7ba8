"""Small models of many kinds, on which to try a suite. Those that are not in the folder are trained there.

The folder must hold quickstart/, a run of that recipe; caltech/, with 50 images of each Caltech-101 class; cifar10.npz;
and resnet_2b.onnx and resnet_4b.onnx, from VNN-COMP 2021's cifar10_resnet benchmark. Any run in it can be named too.
"""

from pathlib import Path
from typing import Any

import torch
from filelock import FileLock

import robustc
from robustc.runs import Run

_NARROW = (
    *("method.name=pgd_at", "attack.steps=1", "data.limit=2500", "data.val_size=100", "student.width=0.125"),
    *("train.epochs=3", "train.batch_size=32", "train.lr=0.08", "natural_twin=false", "evaluate.suite=none"),
)
_ADAMW = "train.optimizer=adamw", "train.lr=2e-3"
_CALTECH = "data.source={}/caltech", "data.image_size=32", "data.limit=null", "threat.eps=4/255"
_TRAINED = {  # changes to the narrow one, which learns Fashion-MNIST at 0.1
    "narrow": (),
    "wide": ("student.arch=wrn-10-2", "student.width=1"),
    "vit": ("student={{arch: timm/test_vit, width: 1, stem_stride: null, patch_size: 7}}", *_ADAMW),
    "l2": ("threat.norm=l2", "threat.eps=1", "attack.steps=2"),
    "ordinary": ("method.name=natural", "threat.eps=0.02"),
    "101-classes": (*_CALTECH, "train.epochs=6", "train.optimizer=muon"),
}
_VNN = {"mean": (0.4914, 0.4822, 0.4465), "std": (0.2471, 0.2435, 0.2616), "eps": "2/255"}
_MASKS = {
    "ripple": lambda x: x + torch.sin(2000 * x) / 1000,  # the gradient is mostly noise
    "rounded": lambda x: (x * 255).round() / 255,  # the gradient is zero
}
FOR_TUNING = "narrow", "quickstart", "resnet_2b", "resnet_4b"
HELD_OUT = "l2", "ordinary", "101-classes", "vit", "wide", "int8", "ripple", "rounded"


class Masked(torch.nn.Module):
    def __init__(self, network: torch.nn.Module, kind: str) -> None:
        super().__init__()
        self.network, self.mask = network, _MASKS[kind]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.network(self.mask(x))


def member(name: str, folder: Path, device: torch.device) -> dict[str, Any]:
    """As arguments of `robustc.evaluate`."""
    if name.startswith("resnet_"):
        return {"model": folder / f"{name}.onnx", "data": folder / "cifar10.npz", **_VNN}
    if name in _MASKS:
        return {
            "model": Masked(robustc.load(_trained("narrow", folder)), name).to(device),
            "data": "sample",
            "eps": 0.1,
        }
    if name == "int8":
        file = _trained("narrow", folder) / "export/student.int8.onnx"
        if not file.exists():
            robustc.export(file.parents[1], precision="int8", limit=20, max_drop=100, device="cpu")
        return {"model": file}
    return {"model": _trained(name, folder) if name in _TRAINED else folder / name}


def _trained(name: str, folder: Path) -> Path:
    keys = [*_NARROW, *(each.format(folder) for each in _TRAINED[name])]
    with FileLock(folder / f"{name}.lock"):  # several members may be measured at once
        if not Run(folder / name).finished:
            robustc.distill("quickstart_road", keys, folder / name, resume=True)
    return folder / name
