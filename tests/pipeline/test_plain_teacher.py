"""A teacher that is not robust and does not know the classes: adapted, asked once, and judged."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch

import robustc
from helpers import TINY, assert_same_run, cli, network, refused, sets, stop_after, write_images, write_sample_npz
from robustc.data.batches import Images, as_pixels
from robustc.data.listing import Split
from robustc.data.sources.public import read_public
from robustc.networks.classifier import Output
from robustc.networks.store import load_teacher
from robustc.pipeline import answers
from robustc.pipeline.plan import stages, student_stage
from robustc.recipe.load import load_recipe
from robustc.recipe.schema import Train
from robustc.runs import Run, open_run
from robustc.train.linear_probe import fit_linear_probe
from robustc.train.outliers import belongs
from robustc.train.rates import with_suited_rate

SMALL_STUDENT = {"student": "{arch: resnet18, width: 0.125}", "train.device": "cpu", "train.precision": "fp32"}


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("ROBUSTC_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def photos(train_once):
    """The `photos` recipe at small scale: 12 labels of three new classes, and a network that has seen such images."""
    source = read_public("sample").train
    np.savez("more.npz", image=source.images[3000:][source.labels[3000:] < 3][:400])
    keys = SMALL_STUDENT | {"data.source": write_sample_npz("few.npz", list("xyz"), train=120), "data.limit": 12}
    keys |= {"data.image_size": 28, "teacher.arch": TINY["student.arch"], "teacher.width": 0.125, "teacher.views": 0}
    keys |= {"teacher.weights": train_once("natural"), "train.epochs": 1, "train.epoch_steps": 2}
    return keys | {"student.stem_stride": 2, "train.batch_size": 16, "evaluate.suite": "none"}


@pytest.fixture
def vit():
    safetensors.torch.save_file(timm.create_model("test_vit").state_dict(), "vit.safetensors")
    keys = SMALL_STUDENT | {"data.source": write_images(Path("photos"), {"a": 8, "b": 8}), "data.image_size": 16}
    return keys | {"teacher.arch": "timm/test_vit", "teacher.weights": "vit.safetensors", "teacher.input_size": 32}


def planned(overrides):
    return stages(student_stage(load_recipe("photos", sets(overrides)[1::2])), Run(Path("new")))


def test_the_probe_is_at_the_optimum_of_its_penalised_log_loss():
    random = np.random.default_rng(0)
    labels = np.arange(300) % 3
    features = 50 + 7 * (random.normal(size=(300, 6)) + np.eye(3, 6)[labels])
    examples = torch.tensor(features, dtype=torch.float32), labels
    weight, bias = (part.double().numpy() for part in fit_linear_probe(examples, examples, 3, balance=False))
    odds = np.exp(features @ weight.T + bias)
    errors = (odds / odds.sum(1, keepdims=True) - np.eye(3)[labels]) / 300
    scale = np.sqrt(features.var(0).mean())
    gradient = errors.T @ (features - features.mean(0)) / scale
    # Judged on its own training images, the weakest penalty wins.
    assert np.abs(gradient + 1e-3 * weight * scale).max() < 2e-4 < np.abs(gradient).max()


def test_images_like_no_class_are_left_out_and_nearly_all_others_kept():
    torch.manual_seed(0)
    centres, labels = 4 * torch.eye(3, 32), torch.arange(2000) % 2
    labelled, alike, strange = (centres[rows] + torch.randn(2000, 32) / 2 for rows in (labels, labels, 2))
    assert 0.96 < belongs(alike, labelled, labels).float().mean() < 0.995
    assert not belongs(strange, labelled, labels).any()


def test_rates_suit_the_network(capsys):
    auto, vit = Train(optimizer="adamw", lr="Auto"), network("timm/test_vit", patch_size=4)
    cases = (network(), True), (vit, True), (vit, False)
    assert [with_suited_rate(auto, *case).lr for case in cases] == [3e-3, 1e-4, 1e-3]
    assert capsys.readouterr().err == ""
    assert with_suited_rate(Train(optimizer="adamw", lr="3e-3"), vit, True).lr == 3e-3
    assert "30 times the rate" in capsys.readouterr().err
    assert refused("recipes", "check", "photos", "--set", "train.lr=-1").count("train.lr") == 1


@pytest.mark.parametrize(
    ("changes", "first", "method"),
    [
        ({}, "fit teacher", "head"),
        ({"method.name": "road"}, "fit teacher", "head"),
        ({"teacher.adapt": "finetune"}, "fit teacher", "natural"),
        ({"teacher.adapt": "harden"}, "harden teacher", "pgd_at"),
        ({"method.name": "adaad"}, "harden teacher", "pgd_at"),
    ],
)
def test_a_teacher_gets_the_classes_in_the_cheapest_way_that_serves(vit, changes, first, method):
    teacher, *rest = planned(vit | changes)
    assert (teacher.name, teacher.method) == (first, method)
    assert [stage.name for stage in rest] == ["label images", "train student", "fit sureness", "evaluate"]
    assert method == "head" or teacher.job.recipe.train.lr == 1e-4


def test_without_its_teacher_the_recipe_still_trains(vit):
    assert "teacher.adapt=auto" in refused("distill", "photos", *sets(vit), "--set", "teacher.adapt=none")
    alone = vit | {"teacher": None, "data.unlabelled": "photos", "train.max_steps": 1, "evaluate.suite": "none"}
    for method, changes in (("pgd_at", {}), ("trades", {"method.name": "trades"})):
        assert "are not used" in cli("distill", "photos", *sets(alone | changes), "--out", method).stderr
        assert load_recipe(f"{method}/recipe.yaml").recipe.method.name == open_run(method).manifest().method == method


def test_another_kind_of_teacher_is_asked_alike_and_a_files_own_method_stands():
    teacher = load_recipe("photos", ["teacher.recipe=teachers/finetune"]).recipe.teacher
    assert (teacher.arch, teacher.ask, teacher.views) == (None, "once", 1500)
    Path("mine.yaml").write_text("extends: photos\nteacher: null\nmethod: {name: trades}")
    assert load_recipe("mine.yaml").recipe.method.name == "trades"


@pytest.mark.slow
def test_a_dry_run_times_every_stage_and_writes_nothing(vit):
    plan = json.loads(cli("distill", "photos", *sets(vit | {"teacher.views": 10**6}), "--dry-run", "--json").stdout)
    assert [stage["steps"] for stage in plan["stages"]] == [0, 0, 500, 0, 0]
    assert plan["stages"][1]["estimated_seconds"] > 0 and not Path("runs").exists()
    assert not Path("cache/teachers").exists()


@pytest.mark.slow
@pytest.mark.parametrize("method", ["starship", "pgd_at"])
def test_a_student_learns_from_the_images_that_a_plain_teacher_labels(photos, method):
    # A student that took the unlabelled images for class 0 would be near a third.
    keys = photos | {"data.unlabelled": "more.npz", "method.name": method, "train.epoch_steps": 50, "data.val_size": 12}
    result = robustc.distill("photos", sets(keys)[1::2])
    test = read_public("sample").test
    images, labels = (torch.from_numpy(part[test.labels < 3][:300]) for part in (test.images, test.labels))
    assert (robustc.load(result["run"])(as_pixels(images)).argmax(1) == labels).float().mean() > 0.75
    assert all("knows no more" in warning for warning in result["warnings"])


@pytest.mark.slow
def test_each_stored_answer_is_the_teachers_for_that_very_image_and_none_is_asked_for_twice(photos, monkeypatch):
    asked, ask = [], answers._ask
    monkeypatch.setattr(answers, "_ask", lambda *args: (asked.append(len(args[2])), ask(*args))[1])
    source = read_public("sample").train
    shoes = source.images[source.labels == 7][:30]
    np.savez("mixed.npz", image=np.concatenate([shoes, np.load("more.npz")["image"][:20]]))
    keys = photos | {"data.unlabelled": "mixed.npz", "teacher.views": 40, "data.limit": 90}
    robustc.distill("photos", sets(keys)[1::2])
    teacher, labelling, *_ = planned(keys)
    job, stored = labelling.labelled()
    assert len(job.data.other) == 40
    # Even this weak teacher tells most shoes from the three kinds of clothes.
    assert len(set(job.data.other.first(None).marks()) & set(Split(shoes, np.zeros(30)).marks())) < 15
    pixels = as_pixels(torch.from_numpy(np.concatenate([job.data.train.images, job.data.other.images[:]])))
    live = load_teacher(teacher.record(), job.spec).outputs(pixels)
    torch.testing.assert_close(stored.logits, live.logits, atol=2e-3, rtol=0)
    assert torch.cosine_similarity(stored.features, live.features - live.features.mean(0)).min() > 0.999

    views = json.loads((labelling.folder / "counts.json").read_text())["views"]
    assert sum(asked) == 90 + len(job.data.val) + 50 + views
    robustc.distill("photos", sets(keys | {"seed": 1, "student.arch": "mobilenetv2"})[1::2])
    assert sum(asked) == 90 + len(job.data.val) + 50 + views

    np.savez("shoes.npz", image=shoes)
    result = robustc.distill("photos", sets(keys | {"data.unlabelled": "shoes.npz"})[1::2])
    assert any("look like none of the classes" in warning for warning in result["warnings"])


@pytest.mark.slow
def test_mixup_rises_as_images_repeat_and_blends_pixels_labels_and_answers_alike(photos):
    students = [planned(photos | {"train.epoch_steps": steps})[-1] for steps in (30, 60, 120)]  # of 16, from 12 images
    assert [student.job.mixup for student in students] == pytest.approx([0, 2 / 3, 1])
    assert planned(photos | {"train.epoch_steps": 30, "train.awp": 0})[-1].job.mixup == pytest.approx(2 / 3)

    labels = torch.from_numpy(students[2].job.data.train.labels)
    stored = Output(labels[:, None].expand(-1, 64).float(), 50.0 * torch.eye(3)[labels])
    learner = students[2].job.trainer(network(size=28, channels=1), answers=stored).learner
    images = Images((labels / 2).view(-1, 1, 1, 1).expand(-1, 1, 28, 28), labels, torch.arange(12))
    batch, _ = learner.craft(images, *torch.zeros(2))
    assert (batch.y.amax(1) < 1).all() and (batch.y.argmax(1) == labels).all()
    for blended in (2 * batch.x.mean((1, 2, 3)), batch.teacher.features[:, 0]):
        torch.testing.assert_close(blended, batch.y @ torch.arange(3.0))
    torch.testing.assert_close(batch.teacher.logits.softmax(1), batch.y)


@pytest.mark.slow
def test_such_a_run_resumes_bit_for_bit_with_an_empty_cache(photos, monkeypatch, tmp_path):
    words = ["distill", "photos", *sets(photos | {"teacher.views": 20, "train.epoch_steps": 4}), "--resume", "--out"]
    cli(*words, "whole")
    with monkeypatch.context() as patch:
        stop_after(patch, 2)
        assert cli(*words, "broken").exit_code == 130
    monkeypatch.setenv("ROBUSTC_CACHE", str(tmp_path / "empty"))
    assert "teacher.views was 20" in refused(*words, "broken", "--set", "teacher.views=30")
    assert cli(*words, "broken").exit_code == 0
    assert_same_run("whole", "broken")


@pytest.mark.slow
def test_a_teacher_that_knows_no_more_than_its_student_is_named(train_once):
    common = TINY | {"natural_twin": False, "data.val_size": 100, "evaluate.suite": "none", "train.max_steps": 1}
    common |= {"student.weights": train_once("natural"), "train.lr": 1e-6, "teacher.arch": TINY["student.arch"]}
    common |= {"teacher.width": 0.125, "teacher.weights": train_once("pgd_at")}
    (warning,) = robustc.distill("quickstart", common)["warnings"]
    assert "knows no more than its student" in warning and "teacher.adapt=finetune" in warning
    swapped = {"student.weights": train_once("pgd_at"), "teacher.weights": train_once("natural")}
    assert robustc.distill("quickstart", common | swapped)["warnings"] == []
    assert "not robust" in robustc.distill("quickstart", common | swapped | {"method.name": "adaad"})["warnings"][0]
