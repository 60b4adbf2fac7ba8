import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial

import pytest

from helpers import export_quickly
from robustc_app.service import Demo


@contextmanager
def _serving(run, *words, stop=signal.SIGTERM, **environment):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "robustc", "demo", str(run), "--port", str(port), *words]
    log = run.parent / f"demo-{port}.log"
    heeding = partial(signal.signal, stop, signal.SIG_DFL)  # under nohup it would inherit deafness to a hang-up
    heeding = None if sys.platform == "win32" else heeding
    with (
        log.open("w") as file,
        subprocess.Popen(
            command, stderr=file, cwd=run.parent, env=os.environ | environment, preexec_fn=heeding
        ) as server,
    ):
        try:
            while "The demo is at" not in log.read_text():
                assert server.poll() is None, log.read_text()
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.send_signal(stop)
    assert "Traceback" not in log.read_text(), log.read_text()


@pytest.fixture(scope="session")
def serving():
    return _serving


@pytest.fixture(scope="session")
def demo_run(train_once, tmp_path_factory):
    run = shutil.copytree(train_once("starship"), tmp_path_factory.mktemp("demo") / "run")
    export_quickly(run, target=["onnx", "litert"])
    return run


@pytest.fixture(scope="session")
def demo(demo_run):
    return Demo(demo_run)


@pytest.fixture(scope="package")
def url(demo_run):
    with _serving(demo_run) as address:
        yield address
