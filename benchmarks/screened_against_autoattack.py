"""The default suite beside pyautoattack's standard version, image by image, on the models of zoo.py.

python benchmarks/screened_against_autoattack.py ZOO [MODEL]...

The reference's result for each image is stored in ZOO after each of its attacks, so it is run once. Its seconds compare
with ours only if both ran on the same idle machine. Work counts forward passes, and a gradient as two.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import torch
from pyautoattack import AutoAttack

import zoo
from robustc.attacks.search import Logits
from robustc.data.batches import gather
from robustc.data.listing import Split
from robustc.evaluation.request import Request, read_request
from robustc.evaluation.suite import measuring, run_suite, strongest_possible
from robustc.hardware import describe, pick_device
from robustc.manifest import ThreatRecord
from robustc.models.images import load_images
from robustc.models.model import Model
from robustc.open_model import open_model
from robustc.pipeline.options import read_options


class Work:
    passes = 0

    def counted(self, logits: Logits) -> Logits:
        def run(x: torch.Tensor) -> torch.Tensor:
            self.passes += len(x) * (1 + (x.requires_grad and torch.is_grad_enabled()))
            return logits(x)

        return run


def opened(name: str, folder: Path, limit: int, device: torch.device) -> tuple[Model, Split, Request]:
    given = zoo.member(name, folder, device)
    options = read_options(given)
    model, images = load_images(open_model(given["model"], options.stated, str(device)), options.data, limit)
    return model, images.scored, read_request(model.threat or ThreatRecord(norm="linf", eps=0), eps=options.eps)


def theirs(model: Model, images: Split, request: Request, file: Path) -> dict:
    """It attacks the plain network, or a file's graph in torch. The model itself judges what it finds."""
    stored = json.loads(file.read_text()) if file.exists() else {"left": {}, "work": 0, "seconds": 0}
    x, labels, _ = gather(images, np.arange(len(images)), model.device)
    work, network, threat = Work(), model.classifier or model.plain or model.gradients, request.threat
    x = x.contiguous()  # it needs that of pixels and of their gradient, which flattening sees to
    counted = work.counted(lambda pixels: network(pixels.flatten(1).view_as(pixels)))
    reference = AutoAttack(counted, norm=threat.norm.capitalize(), eps=threat.eps, seed=0, device=x.device)
    # It asks for nine target classes even where there are fewer, and then fails. Its DLR loss needs four.
    reference.apgd_targeted.n_target_classes = reference.fab.n_target_classes = min(len(model.classes) - 1, 9)
    left = (model.logits(x).argmax(1) == labels).nonzero()[:, 0]
    for attack in [each for each in reference.attacks_to_run if each != "apgd-t" or len(model.classes) > 3]:
        if attack not in stored["left"]:
            reference.attacks_to_run, work.passes, started = [attack], 0, time.perf_counter()
            if len(left):
                found = reference.run_standard_evaluation(x[left], labels[left], batch_size=1000 if x.is_cuda else 250)
                left = left[model.logits(found[0]).argmax(1) == labels[left]]
            stored["left"][attack], stored["device"] = left.tolist(), describe(x.device)
            stored["work"] += work.passes
            stored["seconds"] += time.perf_counter() - started
            file.write_text(json.dumps(stored))
        left = torch.tensor(stored["left"][attack], dtype=torch.int64, device=x.device)
    return stored


def ours(model: Model, images: Split, request: Request) -> tuple[np.ndarray, int, float]:
    """The suite, with its self-checks."""
    work, started = Work(), time.perf_counter()
    with measuring(model.device):
        model, request = strongest_possible(model, images, request)
        robust = run_suite(model.wrapped(work.counted), images, request, reuse=False).robust
    return np.flatnonzero(robust), work.passes, time.perf_counter() - started


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=lambda text: Path(text).resolve())
    parser.add_argument("models", nargs="*", default=[*zoo.FOR_TUNING, *zoo.HELD_OUT])
    parser.add_argument("--limit", type=int, default=1000)
    parser.add_argument("--device", type=pick_device, default="auto")
    arguments = parser.parse_intermixed_args()
    for name in arguments.models:
        model, images, request = opened(name, arguments.folder, arguments.limit, arguments.device)
        reference = theirs(model, images, request, arguments.folder / f"{name}-{images.fingerprint}.json")
        (left, work, seconds), their_left = ours(model, images, request), reference["left"]["square"]
        row = {"model": name, "images": len(images), "left": len(left), "they_leave": len(their_left)}
        row |= {"only_they_fool": len(np.setdiff1d(left, their_left)), "less_work": round(reference["work"] / work, 1)}
        row |= {"seconds": round(seconds, 1), "their_seconds": round(reference["seconds"], 1)}
        print(json.dumps(row | {"device": describe(model.device), "their_device": reference["device"]}), flush=True)
