"""Does a method's step cost more than the network passes that its formula needs? Each is timed in turn with them.

python benchmarks/step_cost.py                       # half-width ResNet-18s under PGD-10
python benchmarks/step_cost.py --recipe comparison   # that recipe's networks, attack and batch
"""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import torch

from robustc.attacks.threat import input_gradient
from robustc.bench import noise_trainer
from robustc.hardware import describe, pick_device, wait_for
from robustc.networks.build import build, specify
from robustc.recipe.load import check_keys, load_recipe
from robustc.recipe.schema import Recipe, Student
from robustc.speed.allocator import keeping_freed_memory
from robustc.speed.fold import FrozenCopy
from robustc.train.loop import Trainer

HALF_WIDTH = ["student.width=0.5", "attack.name=pgd"]


class Passes(NamedTuple):
    """Besides the student's one pass there and back for each attack step."""

    learning: int  # there and back with the weights' gradients, of the student or a peer
    looks: int = 0  # forward alone, of the student or a natural model
    teacher_looks: int = 0
    attacks_teacher: bool = False


NEEDED = {
    "natural": Passes(1),
    "pgd_at": Passes(1),
    "at_prm": Passes(1),
    "seat": Passes(1),
    "trades": Passes(2, looks=1),
    "score": Passes(2, looks=1),
    "mart": Passes(2),
    "hat": Passes(3, looks=2),
    "lbgat": Passes(3, looks=1),
    "road": Passes(3),
    "ard": Passes(1, teacher_looks=1),
    "akd": Passes(1, teacher_looks=1),
    "gacd": Passes(1, teacher_looks=1),
    "kd_swa": Passes(1, looks=1, teacher_looks=1),
    "iad": Passes(2, teacher_looks=2),
    "rslad": Passes(2, teacher_looks=1),
    "crdnd": Passes(2, teacher_looks=1),
    "starship": Passes(2, teacher_looks=1),
    "adaad": Passes(1, teacher_looks=1, attacks_teacher=True),
    "adaiad": Passes(2, teacher_looks=1, attacks_teacher=True),
    "ada_starship": Passes(2, teacher_looks=2, attacks_teacher=True),
}


def bare_passes(trainer: Trainer, teacher_shape: Student, needed: Passes) -> Callable[[], None]:
    """The networks alone, on the tuned path: no batch, attack arithmetic, loss, folding or update."""
    learner, x = trainer.learner, trainer.batches[0].x.contiguous(memory_format=torch.channels_last)
    execution, student, frozen = learner.execution, learner.student, learner.attack_target()
    shape = {"class_count": student.spec.class_count, "channels": 3, "image_size": student.spec.image_size}
    spec = specify(teacher_shape.arch, teacher_shape, statistics=(student.spec.mean, student.spec.std), **shape)
    teacher = FrozenCopy(execution.place(build(spec)), execution.dtype, one_size=True)
    attacked = [frozen, teacher] if needed.attacks_teacher else [frozen]

    def run() -> None:
        for _ in range(trainer.recipe.attack.steps if trainer.recipe.method.uses_attack else 0):
            input_gradient(lambda pixels: sum(net(pixels).logits for net in attacked), x)
        for net in [frozen] * needed.looks + [teacher] * needed.teacher_looks:
            net(x)
        for _ in range(needed.learning):
            torch.autograd.grad(execution.run(student, x).logits.square().sum(), list(student.parameters()))

    return run


def seconds(work: Callable[[], None], device: torch.device) -> float:
    wait_for(device)
    started = time.perf_counter()
    work()
    wait_for(device)
    return time.perf_counter() - started


def with_method(recipe: Recipe, method: str) -> Recipe:
    keys = recipe.model_dump(include={"student", "attack", "train"})
    if method == "at_prm":
        keys["student"] = {"arch": "timm/vit_tiny_patch16_224", "patch_size": 8}
    return check_keys(keys | {"data": {"source": "noise", "image_size": 32}, "method": {"name": method}})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("methods", nargs="*", default=list(NEEDED))
    parser.add_argument("--recipe", help="one whose teacher is a recipe too")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    plan = load_recipe(options.recipe) if options.recipe else load_recipe("cifar10_cpu", HALF_WIDTH)
    device, teacher = pick_device(plan.recipe.train.device), plan.teacher.recipe.student
    print(f"{describe(device)}\n{'method':14}{'step, ms':>9}{'over its passes':>17}{'over pgd_at':>13}")
    with keeping_freed_memory(device.type == "cpu"):
        baseline = noise_trainer(with_method(plan.recipe, "pgd_at"))
        for method in options.methods:
            recipe = with_method(plan.recipe, method)
            trainer = noise_trainer(recipe, teacher if recipe.method.uses_teacher else None)
            works = trainer.take_step, bare_passes(trainer, teacher, NEEDED[method]), baseline.take_step
            _, *turns = ([seconds(work, device) for work in works] for _ in range(options.rounds + 1))
            step = statistics.median(turn[0] for turn in turns)
            over = [statistics.median(turn[0] / turn[other] for turn in turns) for other in (1, 2)]
            print(f"{method:14}{1000 * step:9.0f}{over[0]:17.2f}{over[1]:13.2f}", flush=True)


if __name__ == "__main__":
    main()
