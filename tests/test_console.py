"""Messages can be silenced or captured, and neither a lost stderr nor a closed terminal costs any work."""

import logging
import os
import signal
import subprocess
import sys

import pytest

from robustc import console
from robustc.console import say, warn
from robustc.train.interrupts import deferred_interrupts, stop_like_ctrl_c

LOGGER = logging.getLogger("robustc")


def python(code, **options):
    return subprocess.run([sys.executable, "-c", code], text=True, **options)


def test_messages_are_plain_text_on_stderr_until_silenced(capsys, caplog):
    say("100%s [bold]sure")
    with caplog.at_level(logging.WARNING, "robustc"):
        say("unseen")
        warn("careful")
    assert capsys.readouterr() == ("", "100%s [bold]sure\nWarning: careful\n")


def test_a_callers_handler_takes_the_messages_and_the_progress(capsys, monkeypatch):
    handler, records = logging.Handler(), []
    handler.emit = records.append
    monkeypatch.setattr(LOGGER, "handlers", [*LOGGER.handlers, handler])
    monkeypatch.setattr(console, "LOG_SECONDS", -1)
    monkeypatch.setenv("FORCE_COLOR", "1")  # as on a terminal, where a bar would be drawn
    warn("careful")
    with console.progress("Work", 2) as advance:
        advance(1)
    assert [(each.levelname, each.getMessage()[:9]) for each in records] == [
        ("WARNING", "careful"),
        ("INFO", "Work: 50%"),
    ]
    assert capsys.readouterr().err == ""


def test_a_programs_own_logging_shows_each_message_once_and_its_level_is_kept():
    code = "import logging; logging.basicConfig(); logging.getLogger('robustc').setLevel('WARNING')\n"
    code += "from robustc.console import say, warn; say('unseen'); warn('careful')"
    assert python(code, capture_output=True).stderr == "WARNING:robustc:careful\n"


@pytest.mark.parametrize(
    ("channel", "first"),
    [
        (os.pipe, ""),
        (getattr(os, "openpty", os.pipe), ""),
        (os.pipe, "sys.stderr.close()"),
        (os.pipe, "sys.stderr = None"),
    ],
)
def test_work_goes_on_when_stderr_has_gone(channel, first):
    reader, writer = channel()
    os.close(reader)
    code = f"import sys; from robustc.console import *\n{first}\n"
    code += "with progress('a', 2) as go: say('b'); go(1)\nprint('done')"
    done = python(code, stdout=subprocess.PIPE, stderr=writer, env=os.environ | {"FORCE_COLOR": "1"})
    os.close(writer)
    assert (done.returncode, done.stdout) == (0, "done\n")


@pytest.fixture
def own_signals():
    if sys.platform == "win32":
        pytest.skip("Windows has no hang-up")
    before = {number: signal.getsignal(number) for number in (signal.SIGHUP, signal.SIGTERM)}
    signal.signal(signal.SIGHUP, lambda *_: pytest.fail("the hang-up was not handled"))
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


def test_a_hang_up_waits_for_the_step_however_often_it_comes(own_signals):
    with deferred_interrupts() as asked:
        signal.raise_signal(signal.SIGHUP)
        signal.raise_signal(signal.SIGHUP)
        assert asked.is_set()
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)


def test_a_hang_up_stops_a_command_once_and_lets_it_clean_up(own_signals):
    stop_like_ctrl_c()
    with pytest.raises(KeyboardInterrupt):
        signal.raise_signal(signal.SIGHUP)
    assert signal.getsignal(signal.SIGHUP) == signal.SIG_IGN


def test_under_nohup_a_hang_up_stays_ignored(own_signals):
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    stop_like_ctrl_c()
    with deferred_interrupts() as asked:
        signal.raise_signal(signal.SIGHUP)
    assert not asked.is_set() and signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
