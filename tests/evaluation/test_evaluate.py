import json
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from pyautoattack import AutoAttack

import robustc
from helpers import (
    TINY,
    cli,
    cli_json,
    model_of,
    refused,
    sample_pixels,
    sample_test,
    write_images,
    write_sample_npz,
)
from robustc.attacks.catalog import Attack
from robustc.data.listing import Split
from robustc.data.sources.public import read_public
from robustc.evaluation.pictures import smoothgrad
from robustc.evaluation.request import read_request
from robustc.evaluation.suite import figures, run_suite
from robustc.manifest import Rules, ThreatRecord
from robustc.pipeline import intake
from robustc.report import plots
from robustc.suites import SUITES

pytestmark = pytest.mark.slow


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.text, self.tags, self.links = "", [], []
        self.feed(Path(path).read_text())

    def handle_data(self, data):
        self.text += data

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]


def test_the_default_suite_agrees_with_autoattacks_gradient_attacks(robust_run):
    report = cli_json("evaluate", robust_run, "--limit", 50)
    assert (report["suite"], list(report["attacks"])[:2], report["images"]) == (
        "screened",
        ["apgd-ce-10", "finish-t"],
        50,
    )
    assert report["robust"] == min(report["attacks"].values()) < report["clean"]
    assert report["robust_interval"][0] < report["robust"] < report["robust_interval"][1]
    assert json.loads((robust_run / "report.json").read_text()) == {k: v for k, v in report.items() if k != "page"}

    x, labels = sample_pixels(50)
    reference = AutoAttack(robustc.load(robust_run), eps=0.1, seed=0, version="custom", attacks=["apgd-ce", "apgd-t"])
    reference.apgd.n_restarts, reference.apgd_targeted.n_target_classes = 1, 3
    left = 100 * (reference.run_standard_evaluation(x, labels)[1] == labels).float().mean().item()
    assert left - 2.1 <= report["robust"] <= left + 0.01


@pytest.mark.parametrize("suite", SUITES)
def test_a_natural_model_falls_and_a_budget_of_zero_changes_nothing(natural_run, suite):
    report = robustc.evaluate(natural_run, suite=suite, limit=60, eps=0.2)
    assert report["clean"] > 60 and report["robust"] == 0
    assert 0 < report["beats_trivial_at"] < 0.2 and "commonest class, which gets 10.0%" in report["warnings"][0]
    report = robustc.evaluate(natural_run, suite=suite, limit=60, eps=0)
    assert report["robust"] == report["clean"] > 60


@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize("classes", [2, 3, 4, 8, 1000])
def test_any_class_count_works_and_the_report_says_what_ran(classes, norm, short_attacks):
    torch.manual_seed(0)
    weight, images = (
        torch.randn(64, classes),
        np.random.default_rng(0).integers(256, size=(30, 8, 8, 1), dtype=np.uint8),
    )

    def model(x):
        return (x.reshape(len(x), -1) - 0.5) @ weight

    split = Split(images, model(torch.from_numpy(images) / 255).argmax(1).numpy())
    request = read_request(ThreatRecord(norm=norm, eps=0.02 if norm == "linf" else 0.13), "full")
    report = figures(run_suite(model_of(model, classes), split, request), request).model_dump()
    assert list(report["attacks"]) == ["apgd-ce", "apgd-t", "fab-t", "square"]
    assert 0 < report["robust"] < report["clean"] == 100
    targeted = report["attack_details"][1]
    assert f"{min(classes - 1, 9)} target class" in targeted["description"]
    assert ("on the DLR" in targeted["description"]) == (classes >= 4)
    assert targeted["attacked"] == 30 - report["attack_details"][0]["fooled"]


def test_an_interrupted_evaluation_goes_on_to_the_same_result(robust_run, monkeypatch, short_attacks):
    words, calls, run = ["evaluate", robust_run, "--limit", 64, "--batch-size", 16, "--teacher", "skip"], [], Attack.run
    words, stop_at = [*words, "--suite", "standard"], None
    shutil.rmtree(robust_run / "twin")

    def counting(attack, search, round_number=0):
        if attack.name == "apgd-t":
            if len(calls) == stop_at:
                raise KeyboardInterrupt
            calls.append(round_number)
        run(attack, search, round_number)

    monkeypatch.setattr(Attack, "run", counting)
    whole, whole_calls = cli_json(*words), calls.copy()
    calls.clear()
    monkeypatch.setenv("ROBUSTC_CACHE", "another cache")
    stop_at = 7
    assert cli(*words).exit_code == 130
    stop_at = None
    resumed = cli_json(*words)
    assert calls == whole_calls  # no batch was attacked twice, and none was skipped
    assert (resumed["attacks"], resumed["diagnostics"]) == (whole["attacks"], whole["diagnostics"])


def test_transfer_from_the_teacher_or_another_run_is_weaker_than_a_direct_attack(robust_run, natural_run):
    common = {"limit": 100, "teacher": "skip"}
    shutil.rmtree(robust_run / "twin")
    direct = robustc.evaluate(robust_run, attacks=["pgd"], **common)
    near = robustc.evaluate(robust_run, attacks=["transfer-pgd"], transfer_from="teacher", **common)
    far = robustc.evaluate(robust_run, attacks=["transfer-pgd"], transfer_from=natural_run, **common)
    assert direct["robust"] <= near["robust"] < far["robust"] <= direct["clean"]
    assert len(list((robust_run / "reports").glob("*.json"))) == 4  # the run's own, and none lost to a later one


@pytest.mark.usefixtures("short_attacks")
def test_other_data_is_matched_to_the_model_by_name(robust_run):
    images, common = sample_test(100), {"attacks": ["fgsm"], "teacher": "skip", "out": "elsewhere"}
    before = (robust_run / "report.json").read_bytes()
    by_class = {
        row["class"]: row for row in robustc.evaluate(robust_run, limit=100, **common)["diagnostics"]["per_class"]
    }
    for label, name in ((1, "Trouser"), (8, "Bag")):
        Path("photos", name).mkdir(parents=True)
        for number, image in enumerate(images.images[images.labels == label]):
            Image.fromarray(image[..., 0]).save(f"photos/{name}/{number}.png")
    rows = robustc.evaluate(robust_run, data="photos", **common)["diagnostics"]["per_class"]
    assert rows == [by_class["Trouser"], by_class["Bag"]]
    assert (robust_run / "report.json").read_bytes() == before
    write_images(Path("photos"), {"Hat": 1})
    assert "not trained on: Hat" in refused("evaluate", robust_run, "--data", "photos")


@pytest.mark.usefixtures("short_attacks")
def test_a_folder_without_splits_is_never_scored_on_its_training_images():
    write_images(Path("photos"), {"a": 20, "b": 20})
    trained = robustc.distill("quickstart_road", TINY | {"data.source": "photos", "train.max_steps": 1})
    Path("photos").rename("moved")
    assert "--data" in refused("evaluate")
    again = robustc.evaluate(data="moved", attacks=["fgsm"])
    assert (again["images"], again["data"]["fingerprint"]) == (trained["images"], trained["data"]["fingerprint"])
    write_images(Path("moved"), {"a/new": 5}, seed=9)
    grown = robustc.evaluate(data="moved", attacks=["fgsm"])
    assert trained["images"] <= grown["images"] <= trained["images"] + 5 and grown["duplicates"] == 0
    assert "The same split was drawn again" in " ".join(grown["warnings"])


@pytest.mark.usefixtures("short_attacks")
def test_a_run_from_before_splits_stayed_put_keeps_its_split_and_refuses_a_changed_folder(monkeypatch):
    write_images(Path("photos"), {"a": 20, "b": 20})
    with monkeypatch.context() as patch:
        patch.setattr(intake, "TODAY", Rules(1))
        trained = robustc.distill("quickstart_road", TINY | {"data.source": "photos", "train.max_steps": 1})
    again = robustc.evaluate(attacks=["fgsm"])
    assert (again["images"], again["data"]["fingerprint"]) == (6, trained["data"]["fingerprint"])
    write_images(Path("photos"), {"a/new": 5}, seed=9)
    assert "were used in training" in refused("evaluate")


@pytest.mark.usefixtures("short_attacks")
def test_training_images_among_the_test_images_are_noticed(robust_run):
    train = read_public("sample").train
    np.savez("leak.npz", x_test=train.images[:40], y_test=train.labels[:40])
    warnings = " ".join(robustc.evaluate(robust_run, data="leak.npz", attacks=["fgsm"], teacher="skip")["warnings"])
    assert "40 of 40 test images are copies" in warnings and "names no classes" in warnings


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--eps 8", "Did you mean 8/255?"),
        ("--eps -1", "from 0 up"),
        ("--eps lots", "not a number"),
        ("--suite ful", "Did you mean 'full'?"),
        ("--limit 0", "1 or more"),
        ("--norm l2", "needs an --eps"),
        ("--attack transfer-pgd", "--transfer-from"),
        ("--device tpu", "not a device"),
    ],
)
def test_bad_flags_are_refused(train_once, words, message):
    assert message in refused("evaluate", train_once("starship"), *words.split())


def test_the_page_stands_alone_and_puts_the_verdict_first(robust_run):
    page, report = Page(robust_run / "report.html"), json.loads((robust_run / "report.json").read_text())
    assert len(page.links) > 20 and all(link.startswith("data:image/") for link in page.links)
    assert "script" not in page.tags
    order = [f"{report['robust']:.1f}%", "Always guessing", "Teacher", "Attacks", "Training", "Answers on clean"]
    order += ["Attacked images", "Where the model looks"]
    assert sorted(order, key=page.text.index) == order
    diagnostics = report["diagnostics"]
    assert sum(count for true, said, count in diagnostics["confusion"]["attacked"] if true == said) == round(
        report["robust"] * report["images"] / 100
    )
    curve = diagnostics["budget_curve"]["accuracy"]
    assert curve == sorted(curve, reverse=True) and curve[0] == report["clean"] > curve[-1]


@pytest.mark.usefixtures("short_attacks")
def test_a_missing_teacher_is_left_out(robust_run):
    manifest = json.loads((robust_run / "manifest.json").read_text())
    manifest["teacher"]["weights"] = "gone.safetensors"
    (robust_run / "manifest.json").write_text(json.dumps(manifest))
    assert robustc.evaluate(robust_run, attacks=["fgsm"], limit=20)["teacher"] is None


@pytest.mark.parametrize("count", [3, 30])
@pytest.mark.usefixtures("short_attacks")
def test_class_names_stay_text(count):
    names = ["<b>x</b>", '"><script>', "{{ 7*7 }} $_$ 猫", *map(str, range(count - 3))]
    arrays = dict(np.load(write_sample_npz("d.npz", names[:10])))
    np.savez("d.npz", **arrays | {"classes": names})
    run = robustc.distill("quickstart_road", TINY | {"data.source": "d.npz", "train.max_steps": 2}, "[bold]$a_$")["run"]
    page = Page(Path(run, "report.html"))
    assert all(name in page.text for name in names[:3]) and "script" not in page.tags
    assert "[bold]$a_$" in cli("compare", run).stdout


def test_smoothgrad_of_a_linear_model_is_its_weights():
    weight = torch.randn(2, 3, 4, 4)
    saliency = smoothgrad(model_of(lambda x: x.flatten(1) @ weight.flatten(1).T, 2), torch.rand(3, 4, 4), 1)
    torch.testing.assert_close(saliency, weight[1].abs().sum(0))


def test_the_comparison_plot_numbers_each_run_by_its_rank():
    figures = {"weak": (80, 10), "_strong": (60, 40), "middling": (70, 30)}
    rows = [
        {"run": run, "clean": x, "robust": y, "clean_interval": [x - 1, x + 1], "robust_interval": [y - 1, y + 1]}
        for run, (x, y) in figures.items()
    ]
    *dots, key = plots.clean_against_robust(rows, "").texts
    names = dict(line.split() for line in key.get_text().splitlines())
    assert names == {"1": "_strong", "2": "middling", "3": "weak"}
    assert {names[dot.get_text().strip()]: dot.get_position() for dot in dots} == figures


def test_compare_says_when_runs_cannot_be_compared(robust_run, natural_run):
    result = cli_json("compare", robust_run, natural_run)
    assert result["comparable"] and [row["run"] for row in result["runs"]] == ["robust", "natural"]
    assert result["runs"][0]["robust"] > result["runs"][1]["robust"]
    with Image.open(result["plot"]) as plot:
        assert plot.format == "PNG"
    other = shutil.copytree(natural_run, "other")
    robustc.evaluate(other, attacks=["fgsm"], eps=0.05, limit=20, out=other)
    result = cli("compare", robust_run, other)
    assert all(f"different {what}" in result.stderr for what in ("images", "budgets", "suites"))


@pytest.mark.usefixtures("short_attacks")
def test_compare_writes_only_into_the_folder_that_it_is_given(robust_run):
    robustc.evaluate(robust_run, suite="quick", limit=10, teacher="skip", out=robust_run)
    result = robustc.compare([robust_run, robustc.load(robust_run)], out="table", plot="both.svg")
    assert result == json.loads(Path("table/comparison.json").read_text()) and len(result["runs"]) == 2
    assert sorted(path.name for path in Path("table").iterdir()) == ["both.svg", "comparison.json", "model-1"]
    assert sorted(path.name for path in Path().iterdir()) == ["robust", "table"]
    assert cli_json("compare", robust_run, "--out", "table")["plot"] == str(Path("table/comparison.png").absolute())
    assert "use --plot" in refused("compare", robust_run, "--out", "mine.png")
