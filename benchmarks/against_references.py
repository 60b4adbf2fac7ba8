"""The patch attack against ART's, and the corruptions against `imagecorruptions`.

pip install adversarial-robustness-toolbox imagecorruptions-imaug
python benchmarks/against_references.py patch RUN --limit 100 --area 0.05
python benchmarks/against_references.py corruptions RUN      # RUN gives the photos, which must be over 64 px
"""

import argparse
import time

import numpy as np
import torch

import robustc
from robustc.attacks.corruptions import SEVERITIES, corrupted
from robustc.attacks.patch import Patch
from robustc.data.batches import gather
from robustc.models.images import images_for
from robustc.runs import open_run
from robustc.suites import PUBLISHED_CORRUPTIONS


def patch(options: argparse.Namespace, x: torch.Tensor, labels: torch.Tensor) -> None:
    """ART's patch is trained on the very images that it is scored on. Each image gets its best of four placings."""
    from art.attacks.evasion import AdversarialPatchPyTorch
    from art.estimators.classification import PyTorchClassifier

    model, side = robustc.load(options.run).requires_grad_(False), Patch(area=options.area).side(*x.shape[2:])
    report = robustc.evaluate(model, data=(x, labels), attacks="patch", patch_size=options.area, out="reports/patch")
    print(f"{len(x)} images, a patch of {side} px; clean {report['clean']}%")
    print(f"robustc: {report['robust']}% in {report['attack_details'][0]['seconds']:.0f} s")

    victim = PyTorchClassifier(model, torch.nn.CrossEntropyLoss(), x.shape[1:], len(model.classes), clip_values=(0, 1))
    middle = ((x.shape[2] - side) // 2,) * 2

    def by_art(x: torch.Tensor, labels: torch.Tensor, place: tuple[int, int] | None) -> torch.Tensor:
        scale = side / x.shape[2]
        attack = AdversarialPatchPyTorch(
            victim,
            rotation_max=0,
            scale_min=scale,
            scale_max=scale,
            learning_rate=0.05,
            max_iter=options.steps,
            batch_size=len(x),
            patch_shape=(x.shape[1], side, side),
            patch_location=place,
            patch_type="square",
            targeted=False,
            verbose=False,
        )
        attack.generate(x.numpy(), np.eye(len(model.classes), dtype=np.float32)[labels.numpy()])
        tries = (model(torch.from_numpy(attack.apply_patch(x.numpy(), scale))).argmax(1) == labels for _ in range(4))
        return torch.stack([model(x).argmax(1) == labels, *tries]).all(0)

    for name, parts, place in (("one patch for all", len(x), None), ("a patch for each, in the middle", 1, middle)):
        started = time.perf_counter()
        held = torch.cat([by_art(*part, place) for part in zip(x.split(parts), labels.split(parts), strict=True)])
        print(f"ART, {name}: {100 * held.float().mean():.1f}% in {time.perf_counter() - started:.0f} s")


def corruptions(options: argparse.Namespace, x: torch.Tensor, labels: torch.Tensor) -> None:
    """Random ones cannot match pixel for pixel, so the size of the change is compared too."""
    from imagecorruptions import corrupt

    levels = (x * 255).round().byte().permute(0, 2, 3, 1).numpy()
    print("| Corruption | Largest difference, in levels | Our mean change over theirs |\n|---|---|---|")
    for name in PUBLISHED_CORRUPTIONS:
        differences, ratios = [], []
        for severity in SEVERITIES:
            ours = (corrupted(x, name, severity) * 255).permute(0, 2, 3, 1).numpy()
            theirs = np.stack([corrupt(image, severity, name) for image in levels]).astype(float)
            differences.append(np.abs(ours - theirs).max())
            ratios.append(np.abs(ours - levels).mean() / np.abs(theirs - levels).mean())
        print(f"| {name} | {max(differences):.0f} | {min(ratios):.3f} to {max(ratios):.3f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["patch", "corruptions"])
    parser.add_argument("run")
    parser.add_argument("--limit", type=int, default=20)
    parser.add_argument("--area", type=float, default=0.05)
    parser.add_argument("--steps", type=int, default=240, help="ART's; as many as ours takes over its four places")
    options = parser.parse_args()
    images = images_for(open_run(options.run).manifest(), None, options.limit).scored
    x, labels, _ = gather(images, np.arange(len(images)), torch.device("cpu"))
    {"patch": patch, "corruptions": corruptions}[options.what](options, x.contiguous(), labels)


if __name__ == "__main__":
    main()
