"""`predict` and `evaluate` agree about a fallback, and an older run that is given a threshold says so."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import robustc
from helpers import restore_taught_run
from robustc.manifest import Abstention
from robustc.report.headline import headline_of
from robustc.runs import Run
from robustc_app.files import exported
from robustc_app.service import Demo

pytestmark = pytest.mark.slow
OLD = Path(__file__).parents[1] / "compatibility/format1/finished"


def test_a_fallback_reads_the_originals_and_chooses_among_the_students_classes():
    """It tells the phase of stripes that the student's smaller pixels have lost, and has a class too many."""
    run = Run(Path(shutil.copytree(OLD, "run")))
    run.update_manifest(abstention=Abstention(threshold=1e9, cuts=[]))
    classes, stripes = run.manifest().classes, np.tile(np.uint8([255, 0]), (112, 56))
    for name, pixels in zip(classes[1:], (stripes, ~stripes), strict=False):
        Path("photos/test", name).mkdir(parents=True)
        Image.fromarray(pixels).save(f"photos/test/{name}/0.png")
    weights = np.zeros((112 * 112, 11), np.float32)
    weights[:, 1], weights[:, 2], weights[:, 0], weights[:, 10] = stripes.ravel() / 255, ~stripes.ravel() / 255, 0.7, 2
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 18]> g (float[N,1,112,112] x) => (float[N,11] y)'
        "{ flat = Flatten(x) y = MatMul(flat, w) }"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights / 1000, "w"))
    onnx.helper.set_model_props(model, {"classes": json.dumps([*classes, "other"])})
    onnx.save(model, "theirs.onnx")
    rows = robustc.predict("run", "photos", fallback="theirs.onnx")
    assert [row["label"] for row in rows] == [Path(row["path"]).parent.name for row in rows]
    report = robustc.evaluate("run", data="photos", attacks="fgsm", fallback="theirs.onnx")
    assert report["with_fallback"]["clean"] == report["with_fallback"]["handed_on"] == 100


def test_a_new_threshold_outdates_the_report_and_the_exported_files():
    restore_taught_run()
    run, older = Run(Path("finished")), Path("finished/report.json").read_bytes()
    result = robustc.distill("finished/recipe.yaml", out="finished", resume=True)
    assert result["abstention"]["threshold"] == run.manifest().abstention.threshold
    assert headline_of(run, result["weights_sha256"])
    run.report_file.write_bytes(older)
    assert headline_of(run, result["weights_sha256"]) is None
    demo = Demo("finished")
    student, file = exported(demo, demo.gallery.images[0], demo.usual_settings().at(0))
    assert student["problem"] is None and "robustc export" in file["problem"]
