"""Models of many kinds, on which to try a suite. Those that are not in the folder are trained there, best on a GPU.

The folder must hold cifar10.npz; caltech/, with Caltech-101's classes as folders; runs of the `photos` recipe called
fruit/ and insects/; and resnet_2b.onnx and resnet_4b.onnx, from VNN-COMP 2021's cifar10_resnet benchmark.
"""

from pathlib import Path
from typing import Any

import torch
from filelock import FileLock

import robustc
from robustc.runs import Run

_NARROW = "student.width=0.25", "student.stem_stride=2", "train.epochs=6", "train.batch_size=256"
_ADAMW = "train.optimizer=adamw", "train.lr=2e-3", "train.weight_decay=0.05"
_TRAINED = {  # changes to the cifar10_gpu recipe
    "narrow": _NARROW,
    "wide": ("train.epochs=6", "train.batch_size=256"),
    "l2": (*_NARROW, "threat.norm=l2", "threat.eps=0.5", "attack.name=pgd", "attack.steps=2"),
    "ordinary": (*_NARROW, "method.name=natural", "threat.eps=0.5/255"),
    "vit": ("student.arch=timm/test_vit", "student.patch_size=4", "train.epochs=8", "train.batch_size=256", *_ADAMW),
    "101-classes": (*_NARROW, "train.epochs=50", "data.source={}/caltech", "data.image_size=48", "threat.eps=4/255"),
}
_VNN = {"mean": (0.4914, 0.4822, 0.4465), "std": (0.2471, 0.2435, 0.2616), "eps": "2/255"}
_MASKS = {
    "ripple": lambda x: x + torch.sin(2000 * x) / 1000,  # the gradient is mostly noise
    "rounded": lambda x: (x * 63).round() / 63,  # the gradient is zero
}
FOR_TUNING = "narrow", "l2", "ordinary", "resnet_2b", "fruit", "ripple"
HELD_OUT = "wide", "vit", "101-classes", "int8", "resnet_4b", "insects", "rounded"


class Masked(torch.nn.Module):
    def __init__(self, network: torch.nn.Module, kind: str) -> None:
        super().__init__()
        self.network, self.mask = network, _MASKS[kind]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.network(self.mask(x))


def member(name: str, folder: Path, device: torch.device) -> dict[str, Any]:
    """As arguments of `robustc.evaluate`."""
    cifar = {"data": folder / "cifar10.npz"}
    if name.startswith("resnet_"):
        return {"model": folder / f"{name}.onnx", **cifar, **_VNN}
    if name in _MASKS:
        return {"model": Masked(robustc.load(_trained("narrow", folder)), name).to(device), **cifar, "eps": "8/255"}
    if name == "int8":
        file = _trained("narrow", folder) / "export/student.int8.onnx"
        if not file.exists():
            robustc.export(file.parents[1], precision="int8", limit=20, max_drop=100, device="cpu")
        return {"model": file}
    return {"model": _trained(name, folder) if name in _TRAINED else folder / name}


def _trained(name: str, folder: Path) -> Path:
    keys = [f"data.source={folder}/cifar10.npz", "evaluate.suite=none", *(it.format(folder) for it in _TRAINED[name])]
    with FileLock(folder / f"{name}.lock"):  # several members may be measured at once
        if not Run(folder / name).finished:
            robustc.distill("cifar10_gpu", keys, folder / name, resume=True)
    return folder / name
