"""A run on a machine that fails: kills, a full disk, damage, rivals and moves."""

import errno
import itertools
import json
import os
import random
import shlex
import shutil
import signal
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import safetensors
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import mortal
import robustc
from helpers import SMALL_TEACHER, TINY, assert_same_run, cli, refused, sets, stop_after, swept, write_sample_npz
from robustc.runs import Run
from robustc.train import loop

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("short_attacks")]
SMALL = TINY | {"data.limit": 32, "data.val_size": 16, "train.batch_size": 8, "evaluate.limit": 4}
TAUGHT = SMALL | SMALL_TEACHER | {"teacher.set.train": "{epochs: 2, batch_size: 8}"}


def last_step(run):
    with safetensors.safe_open(Path(run, "checkpoint/last.safetensors"), "pt") as file:
        return json.loads(file.metadata()["counters"])["step"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs SIGKILL, and forks that start at once")
@pytest.mark.parametrize(
    ("recipe", "keys", "kills"),
    [("quickstart", TAUGHT, 7), swept("quickstart", TAUGHT, 17), swept("quickstart_road", SMALL, 17)],
)
def test_kills_at_any_moment_change_nothing(recipe, keys, kills, tmp_path):
    words = ["distill", recipe, *sets(keys | {"train.epochs": 2 * kills // 3 + 1}), "--json", "--resume", "--out"]
    draw = random.Random(0)
    moments = [(("step", "save"), draw.randint(1, 14)) for _ in range(kills)]
    moments += [(("attack",), 1), (("attack",), 2), (("save",), draw.randint(5, 7))]
    seen = set()
    for kinds, count in moments:
        process = mortal.start([*words, "killed"], tmp_path / "cache", signal.SIGKILL, kinds, count)
        assert mortal.exit_code(process) == -signal.SIGKILL, Path("log").read_text()
        seen.add(Path("where").read_text())
    stages = ["Student", "Teacher"] if recipe == "quickstart" else ["Student"]
    assert {"Evaluation attack", *(f"{stage} {kind}" for stage in stages for kind in ("step", "save"))} <= seen

    for run, cache in (("killed", "cache"), ("whole", "other cache")):
        assert mortal.exit_code(mortal.start([*words, run], tmp_path / cache)) == 0, Path("log").read_text()
    assert_same_run("whole", "killed")
    assert Run(Path("killed")).report()["attacks"] == Run(Path("whole")).report()["attacks"]
    assert not list(Path("killed").rglob("*.partial"))


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stop_signal_saves_that_step_and_prints_a_command_that_resumes(stop, tmp_path, no_report):
    process = mortal.start(["distill", "quickstart_road", *sets(SMALL), "--out", "my run"], tmp_path, stop, ["step"], 6)
    assert mortal.exit_code(process) == 130 and last_step("my run") == 6
    log = Path("log").read_text()
    assert "\x1b" not in log and "\r" not in log
    command = shlex.split(log.partition("To go on, run: ")[2].splitlines()[0])
    assert "Resuming at step 6" in cli(*command[1:], "--json").stderr and Run(Path("my run")).finished


def test_a_long_epoch_is_saved_by_the_clock(no_report, monkeypatch):
    clock, saved, save = [0], [], loop.save_checkpoint

    def take_step(trainer, take_step=loop.Trainer.take_step):
        clock[0] += 50
        take_step(trainer)

    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.setattr(loop.Trainer, "take_step", take_step)
    monkeypatch.setattr(loop, "save_checkpoint", lambda *args: (saved.append(clock[0]), save(*args)))
    robustc.distill("quickstart_road", SMALL | {"data.limit": 160, "train.epochs": 1})
    assert saved[-1] == 1000 and max(late - early for early, late in itertools.pairwise([0, *saved])) <= 300


@pytest.mark.parametrize("writes", [0, 1, 3, 7, 8, 9, 11])
def test_a_full_disk_is_named_and_costs_nothing(writes, no_report, monkeypatch):
    words, written = ["distill", "quickstart_road", *sets(SMALL), "--json", "--resume", "--out"], itertools.count()

    def fsync(_):
        if next(written) >= writes:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        result = cli(*words, "full")
    assert result.exit_code == 1 and "No space left on device. Free some" in result.stderr
    assert cli(*words, "full").exit_code == cli(*words, "whole").exit_code == 0
    assert_same_run("whole", "full")


@pytest.mark.parametrize("place", [-1, -20_000, 20])
def test_one_flipped_bit_in_the_newest_checkpoint_is_noticed(place, no_report, monkeypatch):
    words = ["distill", "quickstart_road", *sets(SMALL), "--json", "--resume", "--out"]
    with monkeypatch.context() as patch:
        stop_after(patch, 6)
        cli(*words, "damaged")
    file = Path("damaged/checkpoint/last.safetensors")
    content = bytearray(file.read_bytes())
    content[place] ^= 1
    file.write_bytes(content)
    assert "Resuming at step 4" in cli(*words, "damaged").stderr
    cli(*words, "whole")
    assert_same_run("whole", "damaged")


@pytest.mark.skipif(sys.platform == "win32", reason="sends Unix's signals")
def test_a_live_process_locks_others_out_of_its_run(tmp_path):
    words = ["distill", "quickstart_road", *sets(SMALL), "--out", "run", "--resume"]
    process = mortal.start(words, tmp_path, signal.SIGSTOP, ["step"], 1)
    try:
        while not Path("where").exists():
            assert process.is_alive()
            time.sleep(0.01)
        assert "Another robustc" in refused(*words)
    finally:
        process.kill()


def test_two_processes_build_one_teacher_once(tmp_path):
    words = ["distill", "quickstart", *sets(TAUGHT | {"train.max_steps": 1}), "--out"]
    processes = [mortal.start([*words, name], tmp_path / "cache", log=f"{name}.log") for name in "ab"]
    assert [mortal.exit_code(process) for process in processes] == [0, 0]
    logs = Path("a.log").read_text() + Path("b.log").read_text()
    assert logs.count("Teacher epoch 1/") == 1 and logs.count("Teacher: reusing") == 1
    assert_same_run("a", "b")


def test_a_run_moves_to_a_machine_with_other_paths_and_an_empty_cache(monkeypatch, tmp_path):
    def on(machine, *words):
        monkeypatch.setenv("ROBUSTC_CACHE", str(tmp_path / machine / "cache"))
        return cli("distill", "quickstart", *sets(TAUGHT | {"data.source": f"{machine}/d.npz"}), *words)

    Path("old").mkdir()
    write_sample_npz("old/d.npz", ["x", "y"], train=100)
    on("old", "--out", "whole")
    with monkeypatch.context() as patch:
        stop_after(patch, 6)
        assert on("old", "--out", "old/run").exit_code == 130
    shutil.rmtree("old/cache")
    shutil.move("old", "new")
    assert "Resuming at step 6" in on("new", "--out", "new/run", "--resume").stderr
    assert_same_run("whole", "new/run")
    report = robustc.evaluate("whole", data="new/d.npz", attacks="fgsm", limit=4)  # its teacher and data have gone
    assert report["teacher"] is None and report["images"] == 4


def test_tensorboard_reads_back_every_epoch_across_a_resume(no_report, monkeypatch):
    words = [
        "distill",
        "quickstart_road",
        *sets(SMALL | {"train.tensorboard": True}),
        "--json",
        "--resume",
        "--out",
        "run",
    ]
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "tensorboard", None)
        assert "pip install '.[tensorboard]'" in refused(*words)
    with monkeypatch.context() as patch:
        stop_after(patch, 6)
        cli(*words)
    cli(*words)
    events, epochs = EventAccumulator("run/tensorboard").Reload(), Run(Path("run")).metrics()
    assert [event.step for event in events.Scalars("val_robust")] == [1, 2]
    assert [event.value for event in events.Scalars("terms/peer")] == pytest.approx(
        [e["terms"]["peer"] for e in epochs]
    )
