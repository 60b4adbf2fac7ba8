"""Changes to the `photos` recipe, tried in short runs that are never scored on the test photos.

python benchmarks/photos_trials.py PHOTOS/waste PHOTOS/waste-unlabelled      # repeat the command to go on after a stop
python benchmarks/photos_trials.py PHOTOS/waste PHOTOS/waste-unlabelled --only road

A hundred validation photos cannot rank two settings, so 400 unlabelled ones are held out too, and model-labelled.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import robustc
from robustc.attacks.goals import log_odds_against
from robustc.attacks.pgd import pgd
from robustc.attacks.threat import threat_for
from robustc.data.batches import in_order
from robustc.evaluation.evaluate import images_for
from robustc.pipeline.plan import student_stage
from robustc.recipe.load import load_recipe
from robustc.runs import Run

HELD_OUT, UNSURE_SHARE = 400, 0.25
SHORT = ["student.input_size=80", "train.epochs=2", "teacher.views=0", "evaluate.suite=none"]
TRIALS = {
    "recipe": [],
    "sure-photos": ["data.unlabelled={out}/sure"],
    "road": ["method={{name: road}}"],
    "more-steps": ["train.epochs=4"],
    "more-pixels": ["student.input_size=112"],
    "resnet18": ["student.arch=resnet18"],
    "resnet18-torchvision": ["student.arch=resnet18", "student.weights=hf:timm/resnet18.tv_in1k"],
}


def divide_unlabelled(keys: list[str], out: Path) -> None:
    """Writes held-out/CLASS/, the rest/, and those of the rest of which the teacher is sure/."""
    robustc.distill("photos", [*keys, "train.max_steps=1"], out / "fitting", resume=True)  # fits the teacher's head
    stage = student_stage(load_recipe("photos", keys))
    photos, classes = stage.job.data.other, stage.job.data.classes
    confidence, labels = (part.numpy() for part in stage.teacher.answers(stage.job, photos).logits.softmax(1).max(1))
    held, rest = np.split(np.random.default_rng(0).permutation(len(photos)), [HELD_OUT])
    sure = rest[confidence[rest] >= np.quantile(confidence[rest], UNSURE_SHARE)]
    folders = {"rest": rest, "sure": sure}
    folders |= {f"held-out/{name}": held[labels[held] == label] for label, name in enumerate(classes)}
    for name, rows in folders.items():
        (out / name).mkdir(parents=True, exist_ok=True)
        for row in rows:
            Image.fromarray(photos.images[row]).save(out / name / f"{row}.png", compress_level=1)


def under_pgd(run: Run, folder: Path) -> list[float]:
    """Clean and robust accuracy. `robustc.evaluate` would spend several times as long on its diagnostics."""
    manifest, student, right = run.manifest(), robustc.load(run.path).requires_grad_(False), []
    threat = threat_for(manifest.threat.norm, manifest.threat.eps)
    torch.manual_seed(0)
    for x, labels, _ in in_order(images_for(manifest, folder, None)[1], 32, torch.device("cpu")):
        x_adv = pgd(lambda each, labels=labels: log_odds_against(student(each), labels), x, threat, 5)
        clean, attacked = (student(each).argmax(1) == labels for each in (x, x_adv))
        right.append(torch.stack([clean, clean & attacked], 1))
    return (100 * torch.cat(right).float().mean(0)).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("labelled", type=Path)
    parser.add_argument("unlabelled", type=Path)
    parser.add_argument("--only", action="append", choices=TRIALS)
    parser.add_argument("--out", type=Path, default=Path("runs/photos-trials"))
    options = parser.parse_args()
    out, keys = options.out / options.labelled.name, [f"data.source={options.labelled}", *SHORT]
    if not (divided := out / "divided").exists():
        divide_unlabelled([*keys, f"data.unlabelled={options.unlabelled}"], out)
        divided.touch()
    print("| Trial | Model-labelled: clean, PGD-5 | Validation: clean, PGD-10 | Minutes |\n|---|---|---|---|")
    for name in options.only or TRIALS:
        run, changes = Run(out / name), [key.format(out=out) for key in ("data.unlabelled={out}/rest", *TRIALS[name])]
        robustc.distill("photos", [*keys, *changes], run.path, resume=True)
        (clean, robust), last = under_pgd(run, out / "held-out"), run.metrics()[-1]
        figures = f"{clean:.1f}, {robust:.1f} | {last['val_clean']:.1f}, {last['val_robust']:.1f}"
        print(f"| {name} | {figures} | {run.manifest().training_seconds / 60:.0f} |", flush=True)


if __name__ == "__main__":
    main()
