"""On Linux these run under a copy of Windows' rules, and on Windows under the real ones."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm

from helpers import cli, cli_json, refused, sets, stop_after, write_scenes
from pretend_windows import windows_rules
from robustc import files, windows
from robustc.cli.main import explained
from robustc.data import stored
from robustc.recipe.sweep import sweep_recipes
from robustc.train.interrupts import deferred_interrupts
from robustc_export.bundle import web_runtime

CLASSES = ["pâquerette", "蒲公英"]  # one that cp1252 spells in another way, and one that it cannot spell
LONGEST_RUN = 160

pytestmark = pytest.mark.skipif(sys.platform == "darwin", reason="the rules are kept by reading Linux's /proc")


@pytest.fixture(autouse=True)
def rules(monkeypatch, tmp_path):
    monkeypatch.setenv("ROBUSTC_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(windows, "_PAUSES", (0, 0))
    monkeypatch.setattr(windows, "_takes_long_paths", lambda: False)
    with windows_rules():
        yield


def folder_of_length(length):
    return Path.cwd() / "é".ljust(length - len(str(Path.cwd())) - 1, "x")


@pytest.mark.slow
@pytest.mark.usefixtures("short_attacks")
def test_the_main_job_runs_in_the_deepest_folder_allowed(monkeypatch):
    counts = {f"{part}/{name}": count for part, count in (("train", 8), ("test", 2)) for name in CLASSES}
    photos, run = write_scenes(Path("my photos"), counts), folder_of_length(LONGEST_RUN)
    safetensors.torch.save_file(timm.create_model("test_vit").state_dict(), "vit.safetensors")
    keys = {"data.source": photos, "data.image_size": 16, "student": "{arch: resnet18, width: 0.125}"}
    keys |= {"teacher.arch": "timm/test_vit", "teacher.weights": "vit.safetensors", "teacher.input_size": 32}
    keys |= {"teacher.views": 8, "train.epochs": 2, "train.epoch_steps": 2, "train.batch_size": 4}
    words = ["distill", "photos", *sets(keys | {"train.device": "cpu", "evaluate.suite": "none"}), "--out", run]
    with monkeypatch.context() as patch:
        stop_after(patch, 3)
        stopped = cli(*words)
    assert stopped.exit_code == 130 and '--set "data.source=my photos"' in stopped.stderr, stopped.stderr
    (run / "checkpoint/last.safetensors").write_bytes(b"damaged")  # so that the one before takes its place
    assert cli_json(*words, "--resume")["status"] == "finished"

    assert cli_json("evaluate", run, "--suite", "quick", "--limit", 2)["images"] == 2
    monkeypatch.setattr(web_runtime, "_genuine", bool)
    for name in web_runtime._SHA256:  # the real ones are downloaded
        files.write_bytes(files.cache_folder(web_runtime.PACKAGE) / name, b"stand-in")
    for _ in range(2):  # the second replaces the first one's files
        cli_json("export", run, "--bundle", "--limit", 2, "--max-drop", 100)
    assert (run / "export/bundle/labels.txt").read_bytes() == "".join(f"{name}\n" for name in CLASSES).encode()
    predicted = cli("predict", run / "export/student.onnx", *photos.glob("test/*/*"), "--json")
    assert predicted.exit_code == 0 and any(json.dumps(name) in predicted.stdout for name in CLASSES)
    for name in ("report.html", "MODEL_CARD.md"):
        written = (run / name).read_bytes()
        assert all(name.encode() in written for name in CLASSES) and b"\r" not in written
    assert not list(Path().rglob("*.partial"))


def test_a_file_that_is_open_for_a_moment_is_waited_for_and_one_that_stays_open_is_kept(monkeypatch):
    files.write_text(path := Path("note"), "old")
    with path.open() as scanner:
        with pytest.raises(PermissionError):
            files.write_text(path, "new")
        assert path.read_text() == "old" and list(Path().iterdir()) == [path]
        monkeypatch.setattr(windows.time, "sleep", lambda _: scanner.close())
        files.write_text(path, "new")
    assert path.read_text() == "new"


def test_a_report_that_another_program_holds_gets_a_cure():
    cli("recipes", "copy", "photos", "held.yaml")
    with Path("held.yaml").open(), pytest.raises(PermissionError) as error:
        files.write_text(Path("held.yaml"), "")
    assert "Close any program" in explained(error.value)


def test_two_jobs_that_cache_the_same_images_at_once_both_get_them():
    pixels, others = np.arange(24, dtype=np.uint8).reshape(2, 2, 2, 3), []

    def overtaken():
        others.append(stored.remembered("key", lambda: pixels) is not None and stored.recalled("key"))
        return pixels

    assert (stored.remembered("key", overtaken) == others[0]).all()
    first = stored.cached("key", pixels.shape, [pixels])
    with stored.writing(next(files.cache_folder("decoded").glob("*.pixels"))) as file:
        file.write(pixels.tobytes())
    assert (first[:] == stored.cached("key", pixels.shape, [])[:]).all()


@pytest.mark.parametrize("out", ["eps 4:255", "why?/run", "runs/AUX.1"])
def test_a_name_that_windows_forbids_is_refused_before_any_work(out):
    assert "Windows does not allow the name" in refused("distill", "quickstart", "--out", out)


def test_a_folder_that_leaves_no_room_for_its_files_is_refused_before_any_work():
    assert "long paths" in refused("distill", "quickstart", "--out", folder_of_length(LONGEST_RUN + 1))
    assert windows.folder_problem(Path("../console.d/.hidden"), 0) is None


def test_a_printed_command_is_quoted_as_windows_reads_it():
    words = ["robustc", "--set", "data.source=C:\\my photos\\", "a&b", 'say \\"x"', "eps=4/255"]
    line = windows.command_line(words)
    assert line == r'robustc --set "data.source=C:\my photos\\" "a&b" "say \\\"x\"" eps=4/255'
    if sys.platform == "win32":
        echo = f'"{sys.executable}" -c "import json, sys; print(json.dumps(sys.argv[1:]))" {line}'
        assert json.loads(subprocess.check_output(echo)) == words


def test_a_path_in_a_sweep_keeps_its_backslashes():
    (loaded,) = sweep_recipes("quickstart_road", [r"a: description=C:\new\photos 'seed=3'"], 1, None).values()
    assert (loaded.recipe.description, loaded.recipe.seed) == (r"C:\new\photos", 3)


def test_ctrl_break_waits_for_the_step_as_ctrl_c_does(monkeypatch):
    if not hasattr(signal, "SIGBREAK"):
        monkeypatch.setattr(signal, "SIGBREAK", signal.SIGWINCH, raising=False)
    with deferred_interrupts() as asked:
        signal.raise_signal(signal.SIGBREAK)
    assert asked.is_set()


def test_redirected_output_is_utf_8_whatever_the_code_page():
    Path("mine.yaml").write_bytes(f"extends: quickstart\ndescription: {CLASSES[1]}".encode())
    script = "import sys; from robustc import windows; from robustc.cli.main import main; windows.HERE = True"
    script += "; sys.stdout.reconfigure(encoding='cp1252'); main()"
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONIOENCODING"}
    shown = subprocess.check_output([sys.executable, "-c", script, "recipes", "show", "mine.yaml"], env=environment)
    assert CLASSES[1].encode() in shown
