"""The set-up script, with pip and the rest only noted."""

import os
from pathlib import Path

import pytest

import tasks


@pytest.fixture
def commands(monkeypatch, tmp_path):
    noted = []

    def note(words):
        noted.append(words)
        if "venv" in words:
            (programs := Path(words[-1], "Scripts" if tasks.WINDOWS else "bin")).mkdir(parents=True)
            (programs / "pip").touch()
        return 3 * ("--failing" in words)

    Path("pyproject.toml").write_text("first")
    monkeypatch.setattr(tasks, "ROOT", tmp_path)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(tasks.subprocess, "call", note)
    monkeypatch.setattr(tasks.subprocess, "check_output", lambda *_: b"Python 3.11.7")
    return noted


@pytest.mark.parametrize(("windows", "python"), [(False, "bin/python"), (True, "Scripts/python.exe")])
def test_packages_are_installed_once_until_the_project_changes(commands, monkeypatch, windows, python):
    monkeypatch.setattr(tasks, "WINDOWS", windows)
    tasks.quickstart()
    tasks.setup()
    Path("pyproject.toml").write_text("second")
    tasks.setup()
    assert [words[2] for words in commands] == ["venv", "pip", "robustc", "robustc", "pip"]
    assert {Path(words[0]) for words in commands[1:]} == {tasks.ROOT / ".venv" / python}


def test_the_tests_get_the_oldest_onnx_runtime_and_give_their_exit_code(commands):
    with pytest.raises(SystemExit, match="3"):
        tasks.test("--failing")
    assert "onnxruntime==1.15.0" in commands[-2] and commands[-1][2] == "pytest"
