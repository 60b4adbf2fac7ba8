"""The GPU campaign's own logic, with small commands in place of its steps. `--rehearse` runs the real ones."""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from campaign import archive, runner
from campaign.plan import Plan, Step
from campaign.state import Record, State
from campaign_table import tables
from helpers import cli

CAMPAIGN = Path(__file__).parents[1] / "benchmarks/gpu_campaign.py"
FINISHED = Path(__file__).parent / "compatibility/format1/finished"
REPORT = json.loads((FINISHED / "report.json").read_text())


def step(name, code, **changes):
    return replace(Step(name, "", ["-c", f"import os, sys, time\n{code}"], 5), **changes)


def carry_on(steps, state, seconds=300):
    return [each.name for each in runner.carry_on(steps, state, Path(), seconds, Path("archive"))]


def test_a_step_that_fails_or_hangs_costs_only_itself():
    steps = [
        step("fails", "sys.exit('no such card')"),
        step("follows", "", needs=("fails",)),
        step("hangs", "time.sleep(600)", seconds=0.05),
        step("uncaptured", "print('It will run without a CUDA graph', file=sys.stderr)"),
        step("fine", ""),
    ]
    assert carry_on(steps, State(False, 20)) == []
    records = State.of(archive.read_state(Path("archive"))).records
    assert {name: record.problem for name, record in records.items()} == {
        "fails": "exit code 1: no such card",
        "hangs": "it took far too long",
        "uncaptured": "it ran without a CUDA graph",
        "fine": None,
    }


def test_steps_share_the_gpu_unless_they_are_timed(monkeypatch):
    monkeypatch.setattr(runner, "_AT_ONCE", 4)
    meeting = "open('{}.began', 'w')\nwhile not os.path.exists('{}.began'): time.sleep(0.01)"
    steps = [step("a", meeting.format("a", "b")), step("b", meeting.format("b", "a")), step("c", "", timed=True)]
    state, finished_before = State(False, 20), {}

    class Noted(runner.Running):
        def __init__(self, step, out):
            finished_before[step.name] = "".join(sorted(state.records))
            super().__init__(step, out)

    monkeypatch.setattr(runner, "Running", Noted)
    carry_on([*steps, step("d", "")], state)
    assert finished_before == {"a": "", "b": "", "c": "ab", "d": "abc"} and all(map(state.passed, "abcd"))


def test_a_step_that_is_cut_off_saves_and_goes_on(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 1000 * Path("began").exists(), sleep=time.sleep)
    monkeypatch.setattr(runner, "time", clock)
    code = """
try:
    open('began', 'w')
    os.path.exists('saved') or time.sleep(600)
except KeyboardInterrupt:
    open('saved', 'w')"""
    steps, state = [step("trains", code, resumes=True), step("later", "", needs=("trains",))], State(False, 20)
    assert carry_on(steps, state) == ["trains", "later"] and not state.records
    assert carry_on(steps, state) == [] and state.passed("later")


@pytest.mark.parametrize("rehearsal", [False, True])
def test_every_recipe_that_it_trains_is_valid(rehearsal, tmp_path):
    shutil.copytree(FINISHED, tmp_path / "teacher")
    commands = [each.words for each in Plan(tmp_path, "cifar10", 20, rehearsal).steps() if "distill" in each.words]
    assert [cli("recipes", "check", *words[3:-4]).exit_code for words in commands] == [0] * 6


def test_the_table_holds_the_figures_and_the_failures():
    path = {"images_per_second": 1500, "peak_memory_bytes": 2e9, "share_of_ceiling": 0.1}
    bench = {"student": "resnet18", "method": "trades", "teacher": None, "speedup": 4.5, "device": REPORT["device"]}
    results = {
        "bench-resnet18": bench | {"plain": path, "tuned": path | {"precision": "bf16", "captured": True}},
        "teacher": REPORT | {"suite": "standard"},
        "tests": "1 passed",
    }
    records = {name: Record([], 1, None, result, [{"seconds": 9}]) for name, result in results.items()}
    text = tables(State(False, 20, records | {"road": Record([], 1, "it hung", "")}))
    assert "| resnet18 | trades | bf16, CUDA graph | 1,500; 1,500 | 4.50 | 2.00; 2.00 | 10%; 10% |" in text
    assert "| 54.0% | 52.0% (38.5 to 65.2) of 50 |" in text and "| `road` |" not in text
    assert "- `road`: FAILED: it hung" in text and "- `tests`: 1 passed" in text


def test_the_archive_comes_in_pieces_and_gives_back_the_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "PIECE_BYTES", 2000)
    out, folder = tmp_path / "out", tmp_path / "archive"
    kept = ["campaign.json", "road.log", "road/student.safetensors", "teacher/manifest.json"]
    for name in (*kept, "teacher/student.safetensors", "road/checkpoint/last.safetensors", "unfinished/recipe.yaml"):
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_bytes(os.urandom(3000))
    archive.write(folder, out, ["teacher", "road"])
    archive.write(folder, out, ["teacher", "road"], without_weights=["teacher"])
    assert max(path.stat().st_size for path in folder.iterdir()) == 2000
    archive.restore(folder, back := tmp_path / "back")
    restored = {path.relative_to(back).as_posix(): path.read_bytes() for path in back.rglob("*") if path.is_file()}
    assert restored == {name: (out / name).read_bytes() for name in kept}
    (folder / "campaign.zip.02").unlink()
    with pytest.raises(archive.Unreadable, match="missing or damaged"):
        archive.restore(folder, back)


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        ("--list", 0, "autoattack-starship"),
        ("--only nothing", 2, "--list shows them"),
        ("--offline nowhere", 2, "pack_offline.py"),
        ("--restore nowhere", 2, "holds no campaign.zip.01"),
        ("--budget 0", 2, "invalid positive value"),
    ],
)
def test_the_command_needs_only_the_standard_library(words, code, message):
    if "--offline" in words and (CAMPAIGN.parents[1] / ".offline").exists():
        pytest.skip("this checkout has unpacked parts")
    done = subprocess.run([sys.executable, "-S", CAMPAIGN, *words.split()], capture_output=True, text=True)
    assert done.returncode == code and message in done.stdout + done.stderr and "Traceback" not in done.stderr
