import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import robustc
from helpers import (
    SMALL_TEACHER,
    TINY,
    assert_same_run,
    cli,
    cli_json,
    history,
    network,
    refused,
    sample_pixels,
    sets,
    stop_after,
    write_images,
    write_sample_npz,
)
from robustc.runs import Run, open_run
from robustc.train import loop
from robustc.train.validation import overfitting_warning

pytestmark = pytest.mark.slow
WITH_TEACHER = TINY | SMALL_TEACHER | {"teacher.set.train.max_steps": 3}


def test_the_run_folder_and_the_loaded_student(train_once):
    run = train_once("starship")
    manifest, report = (json.loads((run / name).read_text()) for name in ("manifest.json", "report.json"))
    assert (manifest["format"], manifest["status"], len(manifest["classes"])) == (1, "finished", 10)
    assert {path.suffix for path in run.rglob("*.*")} <= {
        ".json",
        ".jsonl",
        ".yaml",
        ".html",
        ".md",
        ".safetensors",
        ".npz",
        "",
    }
    assert cli("recipes", "check", run / "recipe.yaml").exit_code == 0
    assert list(history(run)[0]["terms"]) == ["covariance", "gram", "head", "predictions", "within"]
    model, (x, labels) = robustc.load(run), sample_pixels(report["images"])
    assert not model.training
    assert 100 * (model(x).argmax(1) == labels).float().mean().item() == pytest.approx(report["clean"], abs=0.01)


@pytest.mark.usefixtures("short_attacks")
def test_runs_are_numbered_and_a_finished_one_is_never_overwritten():
    words = ["distill", "quickstart_road", *sets(TINY | {"train.max_steps": 2})]
    first, second = cli_json(*words), cli_json(*words)
    assert [Path(result["run"]).name for result in (first, second)] == ["quickstart_road", "quickstart_road-2"]
    assert {"images", "eps", "clean", "robust", "attacks", "warnings"} <= first.keys()
    assert str(open_run(None).path) == second["run"]

    def files():
        return {path: path.read_bytes() for path in Path(first["run"]).rglob("*.*")}

    before = files()
    assert "never overwritten" in refused(*words, "--out", first["run"])
    assert "seed was 0, not 1" in refused(*words, "--set", "seed=1", "--out", first["run"], "--resume")
    assert cli_json(*words, "--out", first["run"], "--resume") == first
    assert files() == before


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("quickstart --set train.epoch=2", "Did you mean 'epochs'?"),
        ("quickstart --set data.source=missing", "was not found"),
        ("quickstart --set method.name=road", "without a teacher"),
        ("quickstart --set teacher=null", "learns from a teacher"),
        ("quickstart --set student.arch=timm/nothing", "timm has no model"),
        ("quickstart --set teacher.run=.", "not a run folder"),
        ("quickstart --set train.device=cuda:99", "CUDA devices"),
        ("quickstart --set data.source=imagenet100", "your copy"),
        ("quickstart --set epochs", "KEY=VALUE"),
        ("quickstart --out .", "other files"),
        ("quickstart --out notes.txt/run", "not a folder"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(words, message):
    Path("notes.txt").touch()
    text = refused("distill", *words.split())
    assert message in text and len(text) < 400
    assert [path.name for path in Path().iterdir()] == ["notes.txt"]


def test_a_teacher_is_built_once_and_known_by_its_content(no_report, monkeypatch, tmp_path):
    monkeypatch.setenv("ROBUSTC_CACHE", str(tmp_path / "cache"))
    write_sample_npz("a.npz", ["x", "y"])

    def teachers_after(**changes):
        robustc.distill("quickstart", WITH_TEACHER | {"data.source": "a.npz", "train.max_steps": 1} | changes)
        return {path: path.stat().st_mtime_ns for path in Path("cache/teachers").glob("*/student.safetensors")}

    first = teachers_after()
    shutil.copy("a.npz", "b.npz")
    assert teachers_after(**{"data.source": "b.npz", "seed": 4, "train.lr": 0.05}) == first
    assert len(teachers_after(**{"threat.eps": 0.05})) == 2
    write_sample_npz("a.npz", ["x", "y"], train=200)
    assert len(teachers_after()) == 3


def test_a_dry_run_estimates_and_writes_nothing(monkeypatch, tmp_path):
    monkeypatch.setenv("ROBUSTC_CACHE", str(tmp_path / "cache"))
    plan = cli_json("distill", "quickstart", "--dry-run", *sets(WITH_TEACHER | {"train.epochs": 500}))
    assert [(stage["name"], stage["role"], stage["steps"]) for stage in plan["stages"]] == [
        ("harden teacher", "teacher", 3),
        ("train student", "student", 4000),
        ("fit sureness", "sureness", 0),
        ("evaluate", "evaluation", 0),
    ]
    assert plan["estimated_seconds"] > 0 and plan["estimated_memory_bytes"] > 1e8
    assert list(Path().iterdir()) == []


def test_a_teacher_from_a_file_at_another_size_and_one_with_other_classes(no_report, train_once):
    write_images(Path("photos"), {"a": 12, "b": 12})
    torch.save(network("timm/test_vit", classes=2).backbone.model.state_dict(), "vit.pt")
    common = TINY | {"data.source": "photos", "train.max_steps": 1, "student.arch": "mobilenetv2"}
    run = robustc.distill("quickstart", common | {"teacher.arch": "timm/test_vit", "teacher.weights": "vit.pt"})["run"]
    teacher = open_run(run).manifest().teacher.model
    assert (teacher.image_size, teacher.input_size) == (12, 160)
    with pytest.raises(robustc.InputError, match="teacher's classes"):
        robustc.distill("quickstart", common | {"teacher.run": train_once("pgd_at")})


@pytest.mark.parametrize(
    ("recipe", "overrides"),
    [
        ("quickstart", WITH_TEACHER | {"data.shift": 0.1}),
        ("quickstart_road", TINY | {"train.optimizer": "adamw", "train.lr": 0.003, "train.precision": "auto"}),
        ("quickstart", WITH_TEACHER | {"method.name": "kd_swa", "train.awp": 0.005}),
    ],
)
def test_an_interrupted_run_resumes_bit_for_bit(recipe, overrides, no_report, monkeypatch):
    robustc.distill(recipe, overrides, "whole")
    with monkeypatch.context() as patch:
        stop_after(patch, 11)
        result = cli("distill", recipe, *sets(overrides))
    broken = Path("runs", recipe)
    assert result.exit_code == 130 and f"--out {broken.resolve()} --resume" in result.stderr
    assert Run(broken).manifest().status == "interrupted"
    assert "not finished" in refused("evaluate", broken)
    assert "Add --resume" in refused("distill", recipe, *sets(overrides), "--out", broken)

    shutil.copytree(broken, "damaged")
    Path("damaged/checkpoint/last.safetensors").write_bytes(b"cut off")
    assert Path(robustc.distill(recipe, overrides, resume=True)["run"]) == broken.resolve()
    robustc.distill(recipe, overrides, "damaged", resume=True)
    assert_same_run("whole", broken)
    assert_same_run("whole", "damaged")


def test_changed_data_is_refused_on_resume(no_report, monkeypatch):
    words = ["distill", "quickstart_road", *sets(TINY | {"data.source": write_sample_npz("d.npz", ["x", "y"])})]
    stop_after(monkeypatch, 1)
    assert cli(*words).exit_code == 130
    write_sample_npz("d.npz", ["x", "y"], train=200)
    assert "are not those" in refused(*words, "--resume")


def test_a_diverged_run_fails_and_keeps_its_last_good_checkpoint(monkeypatch):
    monkeypatch.setattr(loop, "rate_factor", lambda options, step, total: 1.0 if step < 8 else 1e30)
    result = cli("distill", "quickstart_road", *sets(TINY), "--out", "run")
    assert result.exit_code == 1 and "diverged" in result.stderr
    assert Run(Path("run")).manifest().status == "failed" and len(history("run")) == 1
    kept = safetensors.torch.load_file("run/checkpoint/last.safetensors")
    assert all(tensor.isfinite().all() for tensor in kept.values())


@pytest.mark.usefixtures("short_attacks")
def test_the_best_epoch_is_kept_and_a_collapse_is_reported(monkeypatch):
    figures, weights = iter([30.0, 50.0, 2.0]), []

    def validate(learner, images):
        weights.append(learner.student.backbone.fc.weight.detach().clone())
        return {"val_clean": 80.0, "val_robust": next(figures)}

    monkeypatch.setattr(loop, "validate", validate)
    result = robustc.distill("quickstart_road", TINY | {"train.epochs": 3})
    assert result["best_epoch"] == 2
    assert torch.equal(robustc.load(result["run"]).backbone.fc.weight, weights[1])
    assert any("Catastrophic overfitting in epoch 3" in warning for warning in result["warnings"])


def test_overfitting_is_told_from_ordinary_ups_and_downs():
    def warned(*epochs, trivial=10):
        keys = ("val_clean", "val_robust", "val_single_step")
        return bool(overfitting_warning([dict(zip(keys, epoch, strict=False), epoch=1) for epoch in epochs], trivial))

    assert warned((80, 1, 70)) and warned((70, 40), (75, 3))
    assert not warned((70, 40, 45), (72, 33, 44)) and not warned((70, 40), (12, 9))
    assert not warned((55, 55), (70, 20), trivial=55)  # it had given one answer to everything


def test_test_labels_cannot_change_what_is_trained_and_the_callers_random_state_is_kept(no_report):
    arrays = dict(np.load(write_sample_npz("a.npz", ["x", "y", "z"])))
    np.savez("b.npz", **arrays | {"y_test": arrays["y_test"][::-1] // 2})
    state = torch.get_rng_state()
    for name in "ab":
        robustc.distill("quickstart_road", TINY | {"data.source": f"{name}.npz"}, name)
    assert_same_run("a", "b")
    assert torch.equal(torch.get_rng_state(), state)


def test_damaged_and_newer_runs_are_refused(robust_run):
    weights, manifest = robust_run / "student.safetensors", robust_run / "manifest.json"
    weights.write_bytes(weights.read_bytes()[:-1] + b"\x01")
    assert "student.safetensors is missing, damaged" in refused("evaluate", robust_run)
    manifest.write_text(json.dumps({"format": 99}))
    assert "Upgrade robustc" in refused("evaluate", robust_run)
    manifest.write_text("{")
    assert "manifest.json is damaged" in refused("export", robust_run)
    assert "robustc distill quickstart" in refused("evaluate")


@pytest.mark.gpu
@pytest.mark.real_gpu
@pytest.mark.parametrize("recipe", ["quickstart", "quickstart_road"])
def test_on_a_gpu_a_run_learns_resumes_and_evaluates(recipe, monkeypatch):
    overrides = {"train.device": "cuda", "train.epochs": 3}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_after(patch, 150)
        robustc.distill(recipe, overrides)
    result = robustc.distill(recipe, overrides, resume=True)
    assert result["clean"] > 65 and result["robust"] > 50
    assert robustc.evaluate(suite="quick", limit=1000, device="cpu")["robust"] == pytest.approx(result["robust"], abs=1)
    assert robustc.evaluate(suite="full", limit=200, device="cuda")["robust"] > 45
