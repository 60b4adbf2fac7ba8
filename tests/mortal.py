"""A real training process that is sent a signal at a chosen moment."""

import multiprocessing
import os
import signal as signals
import sys
from pathlib import Path

import pytest

from helpers import shorten_attacks
from robustc.cli.main import main
from robustc.evaluation.worst_case import Evaluation
from robustc.pipeline import final_stages
from robustc.train import loop, optim

# Forked from a process that has already imported torch, so that a start costs little.
PROCESSES = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
if sys.platform == "linux":
    PROCESSES.set_forkserver_preload(["torch._dynamo", "pytest", "robustc.pipeline.run", "robustc.cli.main"])


def start(words, cache, signal=0, kinds=(), count=0, log="log"):
    """The signal comes at the `count`th step, save or attack among `kinds`. The file `where` then says what ran."""
    process = PROCESSES.Process(target=_live, args=(words, str(cache), signal, kinds, count, log))
    process.start()
    return process


def exit_code(process):
    process.join(300)
    return process.exitcode


def _live(words, cache, signal, kinds, count, log):
    os.environ["ROBUSTC_CACHE"], sys.argv, stage = cache, ["robustc", *map(str, words)], ["start"]

    def before(owner, name, action):
        original = getattr(owner, name)
        setattr(owner, name, lambda *args, **kwargs: (action(*args), original(*args, **kwargs))[1])

    def tick(kind):
        nonlocal count
        count -= kind in kinds
        if kind in kinds and count == 0:
            Path("where").write_text(f"{stage[-1]} {kind}")
            signals.raise_signal(signal)

    shorten_attacks(pytest.MonkeyPatch())
    before(loop.Trainer, "fit", lambda _trainer, _run, role: stage.append(role))
    before(final_stages, "evaluate_new_run", lambda *_: stage.append("Evaluation"))
    before(optim.Optimizer, "update", lambda *_: tick("step"))
    before(os, "fsync", lambda *_: tick("save"))
    before(Evaluation, "run", lambda *_: stage[-1] == "Evaluation" and tick("attack"))
    with Path(log).open("w") as sys.stderr:
        sys.stdout = sys.stderr
        main()
