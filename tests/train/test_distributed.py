"""Real processes under torchrun, over gloo on loopback."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import safetensors.torch
import torch

import robustc
from helpers import EVERY_OPTION, LEARNING_BY_SGD, TINY, sets
from robustc.runs import Run

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="torchrun is for Linux machines")]

# The real command, with each process leaving its last state and a list of the files that it wrote.
WITNESS = """
import os, sys
from pathlib import Path
import safetensors.torch
from robustc.cli.main import main
from robustc.networks.store import snapshot
from robustc.pipeline import final_stages
from robustc.train import loop

rank, fit, written = os.environ["RANK"], loop.Trainer.fit, []
Path(f"pid-{rank}").write_text(str(os.getpid()))
sys.addaudithook(lambda event, args: written.append(str(args[1])) if event == "os.rename" else None)
final_stages.evaluate_new_run = lambda run, *_: run.report_file.write_text("{}")

def watched(trainer, run, label):
    fit(trainer, run, label)
    state = {f"{group}/{name}": t for group, part in trainer.learner.state().items() for name, t in part.items()}
    safetensors.torch.save_file(snapshot(state), f"state-{rank}")

loop.Trainer.fit = watched
try:
    main()
finally:
    Path(f"written-{rank}").write_text("\\n".join(name for name in written if "/team/" in name or "teachers" in name))
"""


def torchrun(*words, script=("witness.py",)):
    Path("witness.py").write_text(WITNESS)
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--standalone",
        "--local-addr=127.0.0.1",
    ]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(
        [*command, *script, "distill", *map(str, words), "--json"], env=environment, text=True, **pipes
    )


def finished(process):
    out, err = process.communicate(timeout=300)
    assert process.returncode == 0, err[-3000:]
    return json.loads(out), err


def assert_ranks_agree_and_one_wrote():
    first, second = (safetensors.torch.load_file(f"state-{rank}") for rank in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert "student.safetensors" in Path("written-0").read_text() and Path("written-1").read_text() == ""
    return first


@pytest.mark.sweep
def test_two_ranks_learn_road_as_well_as_one():
    keys = LEARNING_BY_SGD | {"train.lr": 0.02}
    team, _ = finished(torchrun("quickstart_road", *sets(keys), script=("-m", "robustc")))
    alone = robustc.distill("quickstart_road", keys)
    assert team["clean"] > alone["clean"] - 6 and team["robust"] > alone["robust"] - 6


def test_two_ranks_learn_from_every_image_and_resume_after_one_is_killed():
    words = ["quickstart_road", *sets(TINY | {"train.epochs": 3})]
    whole, _ = finished(torchrun(*words, "--out", "whole", script=("-m", "robustc")))
    assert whole["robust"] <= whole["clean"] and whole["images"] == 16

    process = torchrun(*words, "--out", "team")
    while not Path("team/checkpoint/last.safetensors").exists():
        assert process.poll() is None
        time.sleep(0.02)
    os.kill(int(Path("pid-1").read_text()), signal.SIGKILL)
    process.communicate(timeout=120)
    assert process.returncode != 0 and not Run(Path("team")).finished
    assert "Resuming at step" in finished(torchrun(*words, "--out", "team", "--resume"))[1]

    state = assert_ranks_agree_and_one_wrote()
    assert (state["memory/rows"].amax(1) < 1).float().mean() > 0.99
    resumed, unbroken = (safetensors.torch.load_file(f"{run}/checkpoint/last.safetensors") for run in ("team", "whole"))
    torch.testing.assert_close(resumed, unbroken, rtol=0, atol=0)


def test_two_ranks_build_their_teacher_and_twin_and_accumulate():
    overrides = TINY | {"teacher.set.train.max_steps": 2, "teacher.set.seed": 77, "train.max_steps": 3}
    overrides |= {"method.name": "ada_starship", "train.micro_batch_size": 8, "teacher.set.method.name": "trades"}
    overrides |= {f"train.{key}": value for key, value in EVERY_OPTION.items() if key != "label_smoothing"}
    overrides |= {"train.average": "swa", "teacher.set.student.width": 0.5}
    _, messages = finished(torchrun("quickstart", *sets(overrides), "--out", "team"))
    assert messages.count("Student epoch 1/1") == 1 and "2 x CPU" in messages
    assert_ranks_agree_and_one_wrote()
    assert Run(Path("team/twin")).finished
