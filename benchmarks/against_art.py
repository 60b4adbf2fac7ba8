"""Our tuned TRADES step beside the Adversarial Robustness Toolbox's: the same network, batch and ten attack steps.

pip install adversarial-robustness-toolbox
python benchmarks/against_art.py resnet18 mobilenetv2
"""

import json
import statistics
import sys
import time

import numpy as np
import torch
from art.attacks.evasion import ProjectedGradientDescent
from art.defences.trainer import AdversarialTrainerTRADESPyTorch
from art.estimators.classification import PyTorchClassifier

from robustc.bench import noise_trainer
from robustc.hardware import describe, pick_device, wait_for
from robustc.networks.build import build
from robustc.recipe.load import check_keys
from robustc.speed.allocator import keeping_freed_memory

ROUNDS = 3
DEVICE = pick_device()
BATCH, BATCHES_PER_TURN = (128, 8) if DEVICE.type == "cuda" else (64, 1)


def art_turn(spec):
    model = build(spec)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, 0.9, weight_decay=5e-4)
    classifier = PyTorchClassifier(model, torch.nn.CrossEntropyLoss(), (3, 32, 32), 10, optimizer, clip_values=(0, 1))
    attack = ProjectedGradientDescent(
        classifier, eps=8 / 255, eps_step=2 / 255, max_iter=10, num_random_init=1, batch_size=BATCH, verbose=False
    )
    trainer = AdversarialTrainerTRADESPyTorch(classifier, attack, beta=6.0)
    x = np.random.default_rng(0).random((BATCH * BATCHES_PER_TURN, 3, 32, 32), np.float32)
    y = np.eye(10, dtype=np.float32)[np.arange(len(x)) % 10]

    def turn():
        started = time.perf_counter()
        trainer.fit(x, y, batch_size=BATCH, nb_epochs=1)
        wait_for(DEVICE)
        return len(x) / (time.perf_counter() - started)

    return turn


if __name__ == "__main__":
    # In one process ART gains from our allocator setting too, which can only understate our lead.
    with keeping_freed_memory(DEVICE.type == "cpu"):
        for arch in sys.argv[1:]:
            keys = {"data": {"source": "noise"}, "student": {"arch": arch}, "method": {"name": "trades"}}
            ours = noise_trainer(check_keys(keys | {"train": {"batch_size": BATCH}}))
            theirs = art_turn(ours.learner.student.spec)
            theirs()
            turns = [(BATCH / ours.seconds_per_step(1), theirs()) for _ in range(ROUNDS)]
            robustc, art = map(statistics.median, zip(*turns, strict=True))
            rates = {"robustc": round(robustc, 1), "art": round(art, 1), "speedup": round(robustc / art, 2)}
            print(json.dumps({"student": arch, "device": describe(DEVICE), "batch_size": BATCH, **rates}), flush=True)
