"""Starting from pretrained weights, checking the teacher, and the other ways to distil."""

from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import yaml

import robustc
from helpers import TINY, cli, refused, sample_pixels, sets, write_images, write_sample_npz
from robustc.data.sources.public import read_public
from robustc.networks.store import load_teacher
from robustc.pipeline import estimate, training
from robustc.pipeline.job import prepare
from robustc.recipe.load import load_recipe
from robustc.runs import open_run

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_report")]
ONE_STEP = TINY | {"train.max_steps": 1, "natural_twin": False}


def student_at_the_start(overrides):
    return prepare(load_recipe("quickstart_road", ONE_STEP | overrides)).trainer(None).learner


def test_a_student_starts_from_a_run_and_gets_a_new_head_only_for_new_classes(train_once):
    run, x = train_once("pgd_at"), sample_pixels(4)[0]
    before = load_teacher(open_run(run).as_teacher(), open_run(run).manifest().model).outputs(x)
    same = student_at_the_start({"student.weights": run})
    torch.testing.assert_close(same.student.eval()(x), before.logits)
    torch.testing.assert_close(same.method.peer.eval()(x), before.logits)
    other = student_at_the_start({"student.weights": run, "data.source": write_sample_npz("a.npz", ["x", "y"])})
    after = other.student.eval().outputs(x)
    torch.testing.assert_close(after.features, before.features)
    assert after.logits.tolist() == [[0, 0]] * 4


def test_an_earlier_student_with_one_more_class_keeps_the_others_by_name_and_trains_for_a_quarter_as_long(train_once):
    run, x = train_once("pgd_at"), sample_pixels(4)[0]
    earlier = robustc.load(run)
    earlier.sureness, old = None, earlier.classes
    names = [old[7], "Hat", old[2].upper(), old[0], old[4]]
    keys = {"data.source": write_sample_npz("a.npz", names), "train.epochs": "auto", "train.max_steps": None}
    logits = student_at_the_start(keys | {"student.weights": run}).student.eval()(x)
    torch.testing.assert_close(logits[:, [0, 2, 3, 4]], earlier(x)[:, [7, 2, 0, 4]])
    torch.testing.assert_close(logits[:, 1], earlier(x).mean(1))
    more, anew = (
        prepare(load_recipe("quickstart_road", ONE_STEP | keys | start)).recipe.train.epochs
        for start in ({"student.weights": run}, {})
    )
    assert anew > 20 and more == pytest.approx(anew / 4, abs=1)


def test_the_head_has_its_own_rate_and_adamw_spares_biases_and_norms():
    made = student_at_the_start({"train.optimizer": "adamw", "train.head_lr": 0.5, "method.name": "pgd_at"})
    group = {id(p): (g["lr"], g["weight_decay"]) for g in made.optimizer.inner.param_groups for p in g["params"]}
    net = made.student.backbone
    settings = [group[id(p)] for p in (net.fc.weight, net.fc.bias, net.conv1.weight, net.bn1.weight)]
    assert settings == [(0.5, 5e-4), (0.5, 0), (0.03, 5e-4), (0.03, 0)]


def test_micro_batches_add_up_to_the_whole_batchs_update():
    vit = {"student.arch": "timm/test_vit", "student.patch_size": 7, "method.name": "natural", "train.batch_size": 30}
    runs = [robustc.distill("quickstart_road", ONE_STEP | vit | {"train.micro_batch_size": n})["run"] for n in (30, 8)]
    weights = [safetensors.torch.load_file(Path(run, "student.safetensors")) for run in runs]
    torch.testing.assert_close(*weights, atol=1e-6, rtol=1e-4)
    assert not torch.equal(weights[0]["backbone.model.head.bias"], torch.zeros(10))


def warnings_with_teacher(**teacher):
    overrides = ONE_STEP | {"data.val_size": 100} | {f"teacher.{key}": value for key, value in teacher.items()}
    result = cli("distill", "quickstart", "--json", *sets(overrides))
    assert "Teacher: wrn-10-4, clean" in result.stderr
    return " ".join(open_run(None).manifest().warnings)


def test_the_teacher_is_measured_and_a_useless_or_fragile_one_is_explained(train_once):
    assert warnings_with_teacher(run=train_once("pgd_at")) == ""
    fragile = warnings_with_teacher(run=train_once("natural"))
    assert "not robust" in fragile
    cure = yaml.safe_load(fragile[fragile.index("teacher: {") :])
    hardened = load_recipe("quickstart", [f"teacher={yaml.safe_dump(cure['teacher'])}"]).teacher.recipe
    assert hardened.student.weights and hardened.method.name == "pgd_at"
    tensors = robustc.load(train_once("pgd_at")).backbone.state_dict()
    torch.save(tensors | {name: tensors[name].roll(1, 0) for name in ("fc.weight", "fc.bias")}, "shuffled.pt")
    shape = {"width": 0.125, "stem_stride": 2, "mean": [0.29], "std": [0.35]}
    shuffled = warnings_with_teacher(arch="wrn-10-4", weights="shuffled.pt", **shape)
    assert "no better than chance" in shuffled and "order of its classes" in shuffled


def test_a_student_learns_from_unlabelled_images_alone(train_once):
    np.savez("pictures.npz", image=read_public("sample").train.images[3000:5500])
    overrides = {"data.unlabelled": "pictures.npz", "data.limit": 2, "data.val_size": 100, "train.lr": 0.08}
    overrides |= {"teacher.run": train_once("pgd_at"), "natural_twin": False}
    last = open_run(robustc.distill("quickstart", TINY | overrides)["run"]).metrics()[-1]
    assert last["val_clean"] > 55 and last["val_robust"] > 40
    assert "needs labels" in refused("distill", "quickstart_road", "--set", "data.unlabelled=pictures.npz")
    assert load_recipe("quickstart", {"data.unlabelled": "pictures.npz"}).teacher.recipe.data.unlabelled is None


def test_road_remembers_extra_images_too():
    np.savez("generated.npz", image=np.zeros((40, 28, 28, 1), np.uint8), label=np.ones(40, int))
    run = robustc.distill("quickstart_road", ONE_STEP | {"data.extra": "generated.npz"})["run"]
    memory = safetensors.torch.load_file(Path(run, "checkpoint/last.safetensors"))["memory/rows"]
    assert len(memory) == 256 + 40 and (memory[256:].amax(1) < 1).sum() == 22


def test_vitb_to_mnv2_with_a_small_vit_in_vit_bs_place(monkeypatch):
    safetensors.torch.save_file(timm.create_model("test_vit").state_dict(), "vit.safetensors")
    write_images(Path("photos"), {"a": 10, "b": 10}, size=32)
    monkeypatch.setattr(estimate, "_MACS_WORTH_TIMING", 1)
    monkeypatch.setattr(estimate, "_SLOW_SECONDS", -1)
    monkeypatch.setattr(training, "_SECONDS_TO_TIME", 0.01)
    short = {"train.max_steps": 1, "train.batch_size": 4, "attack.steps": 2}
    teacher = short | {"student.arch": "timm/test_vit", "student.weights": "vit.safetensors"}
    overrides = short | {"data.source": "photos", "student.width": 0.25, "without_gpu": None}
    overrides |= {f"teacher.set.{key}": value for key, value in teacher.items()}
    result = cli("distill", "recipes/vitb_to_mnv2.yaml", "--json", *sets(overrides))
    assert result.stderr.index("Estimated from") < result.stderr.index("cifar10_cpu") < result.stderr.index("by at_prm")
    spec = open_run(None).manifest().teacher.model
    assert (spec.patch_size, spec.input_size, spec.class_count) == (4, 32, 2)


def test_photos_asks_for_photos():
    assert cli("recipes", "check", "photos").exit_code == 0
    assert "--set data.source=FOLDER" in refused("distill", "photos")
