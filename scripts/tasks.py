"""Each task makes a virtual environment, if need be, and installs what it needs. They work alike on every system.

python scripts/tasks.py quickstart      train, evaluate and export a student; nothing is downloaded but packages
python scripts/tasks.py test [ARGS]     run the tests; ARGS go to pytest
python scripts/tasks.py oldest [ARGS]   the quick tests, on the oldest versions that pyproject.toml allows
python scripts/tasks.py setup EXTRAS    only install robustc, with extras such as cpu,demo
"""

import hashlib
import os
import platform
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WINDOWS = sys.platform == "win32"
# The oldest ONNX Runtime that exported files promise to open in. It has no build for Pythons after 3.11.
OLDEST_ONNXRUNTIME = ("onnxruntime==1.15.0", "numpy<2")


def run(*words):
    if code := subprocess.call([str(word) for word in words]):
        sys.exit(code if code > 0 else 128 - code)


class Environment:
    def __init__(self, name):
        self.folder = ROOT / name
        programs = self.folder / ("Scripts" if WINDOWS else "bin")
        self.python = programs / ("python.exe" if WINDOWS else "python")
        if not any(programs.glob("pip*")):
            run(sys.executable, "-m", "venv", self.folder)
        os.environ["PATH"] = f"{programs}{os.pathsep}{os.environ['PATH']}"

    def run(self, module, *words):
        run(self.python, "-m", module, *words)

    def install(self, *words):
        """Once, until pyproject.toml changes."""
        note = self.folder / "installed"
        key = hashlib.sha256(repr(words).encode() + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
        if not note.exists() or key not in note.read_text("ascii").split():
            print(f"Installing into {self.folder.name}. With PyTorch, that takes some minutes.", file=sys.stderr)
            self.run("pip", "install", "--quiet", *words)
            with note.open("a", encoding="ascii") as file:
                print(key, file=file)

    def pytest(self, *words):
        if subprocess.check_output([self.python, "--version"]).startswith(b"Python 3.11."):
            self.install("--no-deps", "--upgrade", "--target", self.folder / "oldest-onnxruntime", *OLDEST_ONNXRUNTIME)
        # Networks this small run better as two processes than on two threads. The tests' own files are in UTF-8.
        os.environ.update(OMP_NUM_THREADS="1", PYTHONUTF8="1")
        self.run("pytest", *words)


def setup(extras="cpu,demo"):
    environment = Environment(".venv")
    environment.install("--editable", f".[{extras}]")
    return environment


def quickstart():
    environment = setup()
    for words in (["distill", "quickstart"], ["export", "--limit", "500"]):
        environment.run("robustc", *words)
    program = environment.python.with_name("robustc").relative_to(ROOT)
    print(f"Done. To see it attacked in your browser, run: {program} demo")


def test(*words):
    with_tensorrt = (platform.system(), platform.machine()) == ("Linux", "x86_64")
    workers = "--numprocesses", 2, "--dist", "loadgroup", "--no-loadscope-reorder"  # tests/conftest.py sets the order
    setup("dev,trt-rtx" if with_tensorrt else "dev").pytest(*workers, *words)


def oldest(*words):
    """Those versions have wheels for Python 3.11 and 3.12."""
    environment = Environment(".venv-oldest")
    floors = subprocess.check_output([sys.executable, "scripts/requirements.py", "--oldest", "dev"], text=True)
    environment.install("--no-compile", *floors.splitlines(), "--editable", ".")
    environment.pytest("-m", "not slow", *words)
    # No quick test reaches the ONNX libraries or Gradio.
    environment.pytest("tests/export", "tests/demo", "-k", "any_batch_size or each_bad_request or oldest_onnx_runtime")


if __name__ == "__main__":
    tasks = {task.__name__: task for task in (quickstart, test, oldest, setup)}
    name, *arguments = sys.argv[1:] or [""]
    problem = None if name in tasks else __doc__
    if sys.version_info < (3, 11):  # noqa: UP036 - any Python may be given this file
        example = "py -3.12 scripts\\tasks.py quickstart" if WINDOWS else "PYTHON=python3.12 scripts/quickstart.sh"
        problem = f"robustc needs Python 3.11 or later. Name one like this: {example}"
    if problem:
        print(problem, file=sys.stderr)
        sys.exit(2)
    os.chdir(ROOT)
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C reaches the child too, which may need time to save its work
    tasks[name](*arguments)
