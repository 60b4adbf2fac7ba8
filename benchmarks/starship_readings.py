"""STARSHIP against its predictions term alone, and two other readings of its paper, scored on held-out images.

python benchmarks/starship_readings.py runs/cifar10_hour
"""

import argparse
from pathlib import Path
from unittest import mock

from torch import Tensor

import robustc
from robustc.attacks.threat import Score
from robustc.losses import kl
from robustc.methods.base import Batch, Nets
from robustc.methods.registry import METHODS
from robustc.methods.starship import Starship

PROTOCOL = [
    "student={arch: wrn-10-2-swish, stem_stride: 2}",
    "data.shift=0.0625",
    "attack={name: n_fgsm, warmup: 0.15}",
    "train={epochs: 2, batch_size: 128, optimizer: muon, lr: 0.06, weight_decay: 2e-3, warmup: 0.1}",
    "evaluate={split: val, suite: screened, limit: 2000}",
]
READINGS = {
    "predictions": [f"method.{term}_weight=0" for term in ("covariance", "gram", "within", "head")],
    "starship": [],
    "head": ["method.head_reaches_backbone=true", "method.head_weight=10"],
    "ada-clean": ["method.name=ada_starship"],
}


class AdaWithCleanTarget(Starship):
    """Ada's attack, through both networks, and STARSHIP's loss."""

    def objective(self, b: Batch, nets: Nets) -> Score:
        def disagreement(x_adv: Tensor) -> Tensor:
            return kl(target=nets.teacher(x_adv).logits, pred=nets.student(x_adv).logits)

        return disagreement


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("teacher", help="a CIFAR-10 run")
    parser.add_argument("--only", action="append", choices=READINGS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--out", type=Path, default=Path("runs/starship-readings"))
    options = parser.parse_args()
    print("| Preprocessing | Clean | Robust |\n|---|---|---|")
    for name in options.only or READINGS:
        keys = [f"teacher.run={options.teacher}", f"seed={options.seed}", *PROTOCOL, *READINGS[name], *options.set]
        with mock.patch.dict(METHODS, {"ada_starship": AdaWithCleanTarget} if name == "ada-clean" else {}):
            report = robustc.distill("comparison", keys, options.out / name / f"seed-{options.seed}", resume=True)
        print(f"| {name} | {report['clean']} | {report['robust']} |", flush=True)


if __name__ == "__main__":
    main()
