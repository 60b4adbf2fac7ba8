"""The manual builds with no broken link, its reference is the code's, and its examples run."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torchvision
import typer.main

import make_reference
from helpers import cli, sets, write_scenes
from robustc.cli.main import app
from robustc_app.service import Demo

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
# Added to a guide's commands, so that they take seconds.
SHORT = sets({"data.image_size": 32, "train.max_steps": 2, "train.batch_size": 4, "evaluate.limit": 2})
SMALL_TEACHER = {"teacher.arch": "timm/resnet18.a1_in1k", "teacher.input_size": 32, "teacher.views": 0}
SHORTENED = {
    "distill photos": [*SHORT, *sets(SMALL_TEACHER | {"student.arch": "wrn-10-1", "student.weights": None})],
    "distill harden": SHORT,
    "evaluate": ["--suite", "quick", "--limit", 2],
    "export": ["--limit", 2, "--max-drop", 100],
}


def commands(page):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)
    lines = "".join(blocks).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("robustc ")]


def test_the_site_builds_with_no_broken_link_or_anchor(tmp_path):
    build = [sys.executable, "-m", "mkdocs", "build", "--site-dir", tmp_path]
    done = subprocess.run(build, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for page in PAGES[:2]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
            assert (ROOT / target).exists(), target
            assert not anchor or f'id="{anchor}"' in (tmp_path / Path(target).stem / "index.html").read_text(), anchor


def test_the_reference_is_what_the_code_gives():
    for page, text in make_reference.pages():
        assert page.read_text() == text, "Run scripts/make_reference.py"


def test_every_command_in_the_manual_parses_and_its_help_names_no_python_type():
    every = [words for page in PAGES for words in commands(page)]
    assert len(every) > 30
    for words in every:
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context("robustc", words)
    for name in ("", "distill", "evaluate", "export", "compare", "bench students", "recipes show"):
        assert not re.search(r"<(bool|str|int|float|list)", cli(*name.split(), "--help").stdout)


@pytest.mark.slow
@pytest.mark.parametrize("guides", ["photos not-sure export", "own-model"])
@pytest.mark.usefixtures("short_attacks")
def test_the_guides_run_from_top_to_bottom(guides, monkeypatch):
    write_scenes(Path("my_photos"), {"train/ants": 10, "train/bees": 10, "test/ants": 2, "test/bees": 2})
    shutil.copy(write_scenes(Path("more_photos"), {".": 4}, seed=50) / "0050.png", "new_photo.jpg")
    write_scenes(Path("other_photos"), {".": 2}, seed=60)
    torch.save(torchvision.models.resnet18(num_classes=2).state_dict(), "mine.pt")
    monkeypatch.setattr("robustc_app.server.serve", lambda run, others, stated, *_: Demo(run, others, "cpu", stated))
    for words in (words for guide in guides.split() for words in commands(ROOT / f"docs/{guide}.md")):
        small = ["--image-size", 32] * ("mine.pt" in words)
        result = cli(*words, *small, *SHORTENED.get(" ".join(words[:2]), SHORTENED.get(words[0], [])))
        assert result.exit_code in ((0, 3) if "--min-robust" in words else (0,)), (words, result.stderr)


def test_the_example_of_a_module_runs():
    exec((ROOT / "docs/models.md").read_text().partition("```python")[2].partition("```")[0], names := {})
    assert names["report"]["images"] == 20
