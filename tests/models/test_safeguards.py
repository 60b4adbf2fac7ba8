"""Every kind of model, through every safeguard. They are all the same network, so they must get the same figures."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import robustc
from helpers import restore_taught_run, sample_pixels, shorten_attacks, swept

pytestmark = pytest.mark.slow


def as_someone_elses_file():
    model = onnx.load("finished/export/student.onnx")
    onnx.helper.set_model_props(model, {it.key: it.value for it in model.metadata_props if it.key == "classes"})
    onnx.save(model, "theirs.onnx")
    return "theirs.onnx"


KINDS = {
    "run": lambda: "finished",
    "exported file": lambda: "finished/export/student.onnx",
    "checkpoint": lambda: "finished/student.safetensors",
    "someone else's file": as_someone_elses_file,
    "module": lambda: robustc.load("finished"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_safeguard_holds(kind, tmp_path, monkeypatch):
    restore_taught_run()
    model, arrays = KINDS[kind](), dict(np.load("images.npz"))
    new, learned = np.arange(24), np.arange(24, 32)

    def measured(rows, **keys):
        np.savez("new.npz", **arrays | {name: arrays[name][rows] for name in ("x_test", "y_test")})
        asked = {"suite": "quick", "eps": 0.03, "teacher": "skip", "min_clean": 1, "min_robust": 1, "out": "out"}
        return robustc.evaluate(model, data=tmp_path / "new.npz", **asked | keys)

    fair = measured([*new, *learned, 0, 0, 1], baseline="finished", transfer_from="finished/export/student.onnx")
    assert [fair[key] for key in ("images", "duplicates", "repeated", "clean", "robust")] == [24, 8, 3, 70.83, 62.5]
    assert (fair["verdict"]["level"], fair["passed"], fair["with_duplicates"]["images"]) == ("good", True, 35)
    assert (fair["baseline"]["clean"], fair["baseline"]["robust"]) == (70.83, 62.5)
    assert tmp_path.name not in Path("out/MODEL_CARD.md").read_text()

    shorten_attacks(monkeypatch)
    one_class = np.flatnonzero(arrays["y_test"][new] == 1)
    for rows, keys, reason, doubted in (
        (new, {"suite": None, "attacks": "square-5"}, "Only the named attacks", ["robust"]),
        (new, {"suite": None, "attacks": "patch-1x1"}, "Only the named attacks", ["robust"]),
        (learned, {}, "Every test image is a copy", ["clean", "robust"]),
        (new[:4], {}, "Fewer than 8", ["clean", "robust"]),
        (one_class, {}, "one class alone", ["clean", "robust"]),
    ):
        report = measured(rows, **keys)
        reasons = " ".join(report["verdict"]["reasons"])
        assert report["verdict"]["level"] == "doubtful" and reason in reasons and "fooled" not in reasons
        assert [problem.split()[1] for problem in report["problems"] if "doubtful" in problem] == doubted


def test_a_leak_that_only_the_runs_hashes_can_show_fails_the_gate(monkeypatch, tmp_path):
    restore_taught_run()
    monkeypatch.setenv("ROBUSTC_CACHE", str(tmp_path / "empty"))
    Path("images.npz").rename("moved.npz")
    report = robustc.evaluate("finished", data="moved.npz", suite="quick", min_robust=1)
    assert not report["passed"] and "were also trained on" in str(report["verdict"]["reasons"])
    assert not robustc.export("finished", data="moved.npz", min_clean=1)["passed"]


class Behind(nn.Module):
    def __init__(self, change, model):
        super().__init__()
        self.change, self.model = change, model

    def forward(self, x):
        return self.model(self.change(x))


@pytest.fixture
def measured(train_once):
    student = robustc.load(train_once("pgd_at"))
    keys = {"data": sample_pixels(100), "suite": "quick", "eps": 0.1, "mean": 0, "std": 1, "min_robust": 1}
    return lambda change: robustc.evaluate(Behind(change, student), **keys)


def test_even_a_little_randomness_fails_the_gate(measured):
    report = measured(lambda x: nn.functional.dropout(x, 0.001))
    assert report["suite"] == "quick" and not report["passed"] and "other answers each time" in str(report["warnings"])


@pytest.mark.parametrize("roughness", [swept(1.5), 4])
def test_a_ripple_that_only_roughens_the_gradients_gains_nothing(measured, roughness):
    honest, masked = measured(lambda x: x), measured(lambda x: x + torch.sin(roughness * 1e3 * x) / 1e3)
    assert honest["passed"] and "eot" not in [each["name"] for each in honest["attack_details"]]
    assert masked["attacks"]["pgd-20"] > honest["robust"] + 3
    assert masked["robust"] <= honest["robust"] + 4 and "eot" in masked["attacks"]
