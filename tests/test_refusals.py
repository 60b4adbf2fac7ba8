"""A wrong path or flag is refused before torch is imported, which takes seconds."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from PIL import Image

REFUSALS = {
    "data gone": "not found",
    "distill gone": "neither a recipe",
    "distill vitb_to_mnv2 --set train.epochz=2": "not a key",
    "distill photos": "no data yet",
    "distill quickstart --extend gone": "not found",
    "distill quickstart --out run": "never overwritten",
    "sweep quickstart --out run": "a single run",
    "frontier quickstart --out run": "a single run",
    "evaluate": "no finished run",
    "evaluate gone.onnx": "not found",
    "evaluate timm/resnet18": "--data FOLDER",
    "evaluate timm/resnet18 --data gone": "not found",
    "evaluate run --suite ful": "'full'",
    "evaluate run --attack pgd,fgms": "not an attack",
    "evaluate run --eps 8": "8/255",
    "evaluate run/export/student.onnx --eps 8": "8/255",
    "evaluate run --device tpu": "not a device",
    "evaluate run --baseline gone": "not found",
    "evaluate run --strangers gone": "not found",
    "evaluate run --fallback teacher": "no threshold",
    "evaluate run --fit pda": "--fit",
    "export gone": "not found",
    "export run --target onx": "'onnx'",
    "export run --suite ful": "'full'",
    "export run --data gone": "not found",
    "predict run gone.png": "not found",
    "predict . a.png": "not a run",
    "predict run a.png --top 0": "from 1 up",
    "predict run a.png --sure 0.8": "answered=80",
    "predict run a.png --fallback gone": "not found",
    "compare run gone": "not found",
    "compare run --eps 8": "8/255",
    "compare run --plot a.doc": "must end in",
    "demo gone": "not found",
    "demo run --compare gone": "not found",
    "bench train --method trads": "'trades'",
    "bench students resnet81": "not known",
}
SCRIPT = """
import json, sys
from typer.testing import CliRunner
from robustc.cli.main import app

for line in sys.argv[1:]:
    result = CliRunner().invoke(app, line.split())
    print(json.dumps([result.exit_code, "torch" in sys.modules, result.stderr]))
"""


def test_no_refusal_imports_torch():
    shutil.copytree(Path(__file__).parent / "compatibility/format1/finished", "run")
    Image.new("L", (28, 28)).save("a.png")
    printed = subprocess.run([sys.executable, "-c", SCRIPT, *REFUSALS], capture_output=True, text=True, check=True)
    for (line, words), result in zip(REFUSALS.items(), printed.stdout.splitlines(), strict=True):
        code, torch, message = json.loads(result)
        assert (code, torch) == (2, False) and words in message, (line, message)
