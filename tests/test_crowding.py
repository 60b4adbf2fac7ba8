"""The spare threads that keep OpenMP from spinning are there only while the cores are crowded."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="GNU OpenMP is Linux's")

PROGRAM = """
import ctypes, importlib.util, os, subprocess, sys, time
from robustc import crowding

ctypes.CDLL(importlib.util.find_spec("torch").submodule_search_locations[0] + "/lib/libgomp.so.1")
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
crowding._SECONDS_A_LOOK = 0.1
crowding.give_way_when_crowded()

def threads():
    return len(os.listdir("/proc/self/task"))

rival = subprocess.Popen([sys.executable, "-c", f"import os\\nwhile os.getppid() == {os.getpid()}: pass"])
while threads() < 4:  # this one, the watcher, and a team of more than there are cores
    pass
rival.kill()
while threads() > 2:
    time.sleep(0.2)
"""


def test_a_spare_team_comes_with_a_rival_and_goes_with_it():
    subprocess.run([sys.executable, "-c", PROGRAM], env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True, timeout=60)
