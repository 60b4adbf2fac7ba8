"""Peak memory of `robustc evaluate` at several image counts, each in its own process. Linux only.

python benchmarks/evaluation_memory.py runs/cifar10_cpu 1000 10000
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

FRESH = Path(__file__).with_name("fresh.py")

if __name__ == "__main__":
    run, *limits = sys.argv[1:]
    for limit in limits:
        with tempfile.TemporaryDirectory() as out:
            flags = ["--suite", "quick", "--teacher", "skip", "--limit", limit, "--out", out, "--json"]
            child = subprocess.Popen([sys.executable, FRESH, "evaluate", run, *flags], stdout=subprocess.PIPE)
            report = json.load(child.stdout)
            peak = os.wait4(child.pid, 0)[2].ru_maxrss // 1024
        print(json.dumps({key: report[key] for key in ("images", "clean", "attacks")} | {"peak_mib": peak}), flush=True)
