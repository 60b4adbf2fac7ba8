"""A run's teacher, its student and the student's ONNX files: size, latency at batch 1, and clean accuracy.

python benchmarks/teacher_against_student.py runs/photos
"""

import argparse
import statistics
from functools import partial
from types import SimpleNamespace

import numpy as np
import torch

import robustc
from robustc.data.batches import as_pixels
from robustc.models.images import images_for
from robustc.networks.store import load_student, load_teacher
from robustc.runs import open_run
from robustc_export.timing import times_of

ROUNDS, BATCH = 10, 16


@torch.inference_mode()
def eager(network: torch.nn.Module, pixels: np.ndarray) -> np.ndarray:
    return network(torch.from_numpy(pixels)).numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run")
    run = open_run(parser.parse_args().run)
    card = run.manifest()
    runtimes, sizes = {}, {}
    for name, network in (("teacher", load_teacher(card.teacher, card.model)), ("student", load_student(run))):
        runtimes[name] = SimpleNamespace(logits=partial(eager, network.eval()))
        sizes[name] = sum(each.nbytes for each in network.state_dict().values())
    for file in sorted(run.path.glob("export/*.onnx")):
        if not file.name.endswith(".trt.onnx"):
            runtimes[file.name], sizes[file.name] = robustc.Predictor(file, "cpu"), file.stat().st_size
    images = images_for(card, None, None).scored
    pixels = as_pixels(torch.tensor(images.images)).contiguous().numpy()
    latencies = map(statistics.median, times_of(list(runtimes.values()), pixels, 1, ROUNDS))
    print(f"| Model | MB | Median ms | Clean, of {len(images)} |\n|---|---|---|---|")
    for (name, runtime), seconds in zip(runtimes.items(), latencies, strict=True):
        said = np.concatenate([runtime.logits(pixels[start : start + BATCH]) for start in range(0, len(pixels), BATCH)])
        right = np.mean(said.argmax(1) == images.labels)
        print(f"| {name} | {sizes[name] / 1e6:.1f} | {1e3 * seconds:.1f} | {right:.1%} |")


if __name__ == "__main__":
    main()
