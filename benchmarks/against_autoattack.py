"""Our attacks beside pyautoattack's, on the same images in the same process. One JSON line per row.

python benchmarks/against_autoattack.py runs/quickstart --limit 500 screened full    # whole suites, timed
python benchmarks/against_autoattack.py runs/quickstart --limit 500 fab-t square     # single attacks
"""

import argparse
import json
import tempfile
import time

import torch
from pyautoattack import AutoAttack

import robustc
from fresh import forgetting_earlier_attacks
from robustc.data.batches import as_pixels
from robustc.hardware import pick_device
from robustc.models.images import images_for
from robustc.runs import open_run
from robustc.suites import SUITES


def ours(run: str, name: str, limit: int, device: torch.device) -> float:
    """All of `robustc evaluate`, with its self-checks, diagnostics and report, and no attack kept from before."""
    which = {"suite": name} if name in SUITES else {"attacks": [name]}
    with tempfile.TemporaryDirectory() as out, forgetting_earlier_attacks():
        return robustc.evaluate(run, limit=limit, teacher="skip", device=str(device), out=out, **which)["robust"]


def theirs(run: str, name: str, limit: int, device: torch.device) -> float:
    manifest = open_run(run).manifest()
    images = images_for(manifest, None, limit).scored
    x = as_pixels(torch.tensor(images.images, device=device)).clone(memory_format=torch.contiguous_format)
    labels, threat, model = torch.tensor(images.labels, device=device), manifest.threat, robustc.load(run).to(device)
    reference = AutoAttack(model, norm=threat.norm.capitalize(), eps=threat.eps, seed=0, device=device)
    # It asks for nine target classes even where there are fewer, and then fails.
    reference.apgd_targeted.n_target_classes = reference.fab.n_target_classes = min(len(manifest.classes) - 1, 9)
    if name not in SUITES:
        reference.attacks_to_run = [name]  # with the standard suite's settings
    batch = {"batch_size": 1000} if device.type == "cuda" else {}  # its own 250 would leave a GPU waiting
    return round(100 * (reference.run_standard_evaluation(x, labels, **batch)[1] == labels).float().mean().item(), 2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run")
    parser.add_argument("attacks", nargs="*", default=["full"], help="a suite, apgd-ce, apgd-t, fab-t or square")
    parser.add_argument("--limit", type=int, default=500)
    parser.add_argument("--device", type=pick_device, default="cpu")
    arguments = parser.parse_intermixed_args()
    for attack in arguments.attacks:
        row = {"attack": attack, "images": arguments.limit}
        for side, measure in (("robustc", ours), ("pyautoattack", theirs)):
            started = time.perf_counter()
            accuracy = measure(arguments.run, attack, arguments.limit, arguments.device)
            row[side] = {"robust": accuracy, "seconds": round(time.perf_counter() - started, 1)}
        row["speedup"] = round(row["pyautoattack"]["seconds"] / row["robustc"]["seconds"], 2)
        print(json.dumps(row), flush=True)
