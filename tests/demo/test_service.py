import base64
import io
import json
import shutil
import socket
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

import robustc
from helpers import model_of, refused, scene
from robustc import InputError
from robustc.attacks.light import in_light
from robustc.data.listing import Split
from robustc.evaluation.request import read_request
from robustc.evaluation.suite import run_suite
from robustc.manifest import ThreatRecord
from robustc_app import views
from robustc_app.attack import AbandonedError
from robustc_app.curves import budget_curves
from robustc_app.files import exported
from robustc_app.models import Column
from robustc_app.service import Demo
from robustc_app.settings import Settings, read_settings

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def example(demo):
    return demo.worked_example()


def pixels_of(uri):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2])))).astype(int)


def rounds(demo, images):
    for pixels, label in zip(images.images, images.labels.tolist(), strict=True):
        yield demo.attack(pixels, replace(demo.usual_settings(label), attack="PGD"))


def test_the_ordinary_model_is_fooled_and_the_student_holds_on_many_more_images(demo):
    assert [model.role for model in demo.models] == ["ordinary", "student", "teacher"]
    results = rounds(demo, demo.gallery)
    ordinary, student, _ = np.array([[model["verdict"] for model in each["models"]] for each in results]).T
    assert (ordinary == "fooled").mean() > 0.5 and "wrong" in student
    # The student is about 50% robust, which on 24 images comes out anywhere from 30% to 70%.
    assert (student == "held").mean() >= (ordinary == "held").mean() + 0.3


def test_the_heading_gives_the_measured_figures_if_there_are_any(demo, tmp_path):
    assert f"<b>{demo.run.report()['robust']:.1f}%</b>" in views.heading(demo)
    assert "commonest class gets 10.0%" in views.heading(demo)
    unmeasured = Demo(shutil.copytree(demo.run.path, tmp_path / "run", ignore=shutil.ignore_patterns("report*")))
    assert "%" not in views.heading(unmeasured) and "no report yet" in views.report(unmeasured)


@pytest.mark.parametrize("attack", ["Strong", "FGSM", "PGD", "APGD", "Square"])
@pytest.mark.parametrize(("norm", "budget"), [("linf", 25.5), ("l2", 400), ("linf", 0)])
def test_the_picture_is_inside_the_budget_and_the_label_shown_is_its_own(demo, demo_run, example, attack, norm, budget):
    pixels = demo.gallery.images[example]
    result = demo.card(demo.student, pixels, Settings(attack, norm, budget, 10, None, 0, None))
    attacked = pixels_of(result["attacked"])
    length = np.linalg.norm((attacked - pixels[..., 0]).ravel(), np.inf if norm == "linf" else 2)
    assert 0.5 * budget <= length <= budget
    chances = robustc.load(demo_run)(torch.tensor(attacked)[None, None] / 255)[0].softmax(0)
    assert result["after"][0] == {
        "label": demo.manifest.classes[chances.argmax()],
        "confidence": pytest.approx(chances.max().item(), abs=1e-4),
    }
    assert budget == 0 or result["after"] != result["before"]


@pytest.mark.parametrize(("attack", "steps"), [("Strong", 1), ("PGD", 40), ("APGD", 40), ("Square", 400)])
def test_a_large_budget_reaches_the_target(demo, attack, steps):
    result = demo.attack(demo.gallery.images[0], Settings(attack, "linf", 200, steps, 8, 0, None))
    assert {model["after"][0]["label"] for model in result["models"]} == {"Bag"}


def test_a_patch_stays_within_its_square_and_a_corruption_is_the_same_for_every_model(demo):
    pixels, usual = demo.gallery.images[demo.worked_example()], demo.usual_settings()
    for model in demo.attack(pixels, replace(usual, attack="Patch", patch_percent=25))["models"]:
        rows, columns = np.nonzero(pixels_of(model["attacked"]) != pixels[..., 0])
        assert np.ptp(rows) == np.ptp(columns) == 13 and model["verdict"] == "fooled"
    noisy = demo.attack(pixels, replace(usual, attack="Corruption"))
    assert len({model["attacked"] for model in noisy["models"]} - {noisy["original"]}) == 1


def test_abandoned_work_stops_within_a_step(demo, monkeypatch):
    settings, calls, victim = replace(demo.usual_settings(), attack="PGD", steps=200), [], demo.models[0].network

    def gradients(x, real=victim.gradients):
        calls.append(settings.abandoned.set())
        return real(x)

    monkeypatch.setitem(vars(victim), "gradients", gradients)
    with pytest.raises(AbandonedError):
        list(budget_curves(demo, demo.gallery.images[0], settings))
    assert len(calls) == 1


def test_another_view_of_an_attack_does_not_make_it_again_and_any_change_does(demo, monkeypatch):
    attacked, pixels = [], demo.gallery.images[0]
    monkeypatch.setattr("robustc_app.service.attack_image", lambda model, x, *_: attacked.append(model) or x)
    for view in (views.SIDE_BY_SIDE, views.SALIENCY):
        views.of_image(demo, view, pixels, replace(demo.usual_settings(), seed=901))
    assert sorted(map(id, attacked)) == sorted(id(model.network) for model in demo.models)
    for image, seed in ((255 - pixels, 901), (pixels, 902)):
        demo.outcome(demo.student, image, replace(demo.usual_settings(), seed=seed))
    assert len(attacked) == len(demo.models) + 2


def test_the_smallest_budget_flips_the_model_and_one_less_does_not(demo):
    pixels, settings = demo.gallery.images[demo.worked_example()], Settings("PGD", "linf", 1, 5, None, 0, None)
    *_, ((ordinary, student, _), _) = budget_curves(demo, pixels, settings)
    assert 0 < ordinary.flips_at < student.flips_at
    verdicts = [demo.card(ordinary.model, pixels, settings.at(ordinary.flips_at - less))["verdict"] for less in (0, 1)]
    assert verdicts == ["fooled", "held"]


def test_the_default_attack_fools_what_a_reports_attacks_do_and_pgd_alone_misses(demo, monkeypatch):
    """The likeliest wrong class is 10 levels away. Another starts far behind, and is only 7 away."""

    def logits(x):
        moved = x.flatten(1).mean(1, keepdim=True) * 255 - 128
        return moved * torch.tensor([0, -0.105, -0.1, 3]) + torch.tensor([0, -1, -2, -20])

    column, pixels = Column("student", "Student", model_of(logits, 4)), np.full((4, 4, 1), 128, np.uint8)
    for levels, verdict in ((6, "held"), (7, "fooled")):
        request = read_request(ThreatRecord(norm="linf", eps=levels / 255), "standard")
        robust = run_suite(column.network, Split(pixels[None], np.zeros(1, int)), request).robust.item()
        assert robust == (verdict == "held")
        assert demo.card(column, pixels, demo.usual_settings(0).at(levels))["verdict"] == verdict
    assert demo.card(column, pixels, Settings("PGD", "linf", 7, 20, None, 0, 0))["verdict"] == "held"
    monkeypatch.setattr(demo, "models", [column])
    *_, ((curve,), _) = budget_curves(demo, pixels, demo.usual_settings(0))
    assert curve.flips_at == 7


def test_light_is_changed_as_the_report_changes_it():
    pixels, usual = np.asarray(scene(0)), Settings("PGD", "linf", 1, 1, None, 0, None)
    x = torch.tensor(pixels).permute(2, 0, 1)[None] / 255
    assert (usual.lit(pixels) == pixels).all()
    for name, keys in {
        "quarter": {"brightness": 25},
        "double": {"brightness": 200},
        "warm": {"tint": 100},
        "cool": {"tint": -100},
    }.items():
        expected = 255 * in_light(x, name)[0].permute(1, 2, 0).numpy()
        np.testing.assert_allclose(replace(usual, **keys).lit(pixels), expected, atol=1.001)


@pytest.mark.parametrize(
    ("precision", "weights", "shift", "words"),
    [
        ("int8", None, 0.2, "8-bit numbers, which tips a close call"),
        ("fp32", None, 5, "may be damaged"),
        ("fp32", "older", 5, "exported from other weights"),
    ],
)
def test_a_file_that_disagrees_with_the_student_is_explained(demo, monkeypatch, precision, weights, shift, words):
    pixels, settings = demo.gallery.images[0], demo.usual_settings(0)
    before, after = torch.eye(10)[0] * 5, torch.eye(10)[1] * shift
    about = demo.runtime(demo.run.weights_file).description
    about = replace(
        about, precision=precision, metadata=about.metadata | ({"weights_sha256": weights} if weights else {})
    )

    def runtime(file):
        answers = torch.stack([before, after if file == demo.run.weights_file else before]).numpy()
        return SimpleNamespace(logits=lambda _: answers, description=about, name="runtime")

    outcome = demo.outcome(demo.student, pixels, settings.at(0))._replace(attacked=True, before=before, after=after)
    monkeypatch.setattr(demo, "outcome", lambda *_: outcome)
    monkeypatch.setattr(demo, "runtime", runtime)
    page = views.of_image(demo, views.FILES, pixels, settings)
    assert page.count("disagrees with the student") == page.count(words) == 2 and "Held" not in page


def test_an_exported_file_answers_as_the_student_does_and_a_damaged_one_is_named(demo_run, tmp_path):
    run = shutil.copytree(demo_run, tmp_path / "run")
    (run / "export/student.int8.onnx").write_bytes(b"cut")
    demo = Demo(run)
    (run / "export/student.fp32.engine").write_bytes(b"engine")
    student, damaged, *files, engine = exported(demo, demo.gallery.images[0], demo.usual_settings())
    for file, runtime in zip(files, ("onnxruntime", "litert"), strict=True):
        assert file["after"][0] == pytest.approx(student["after"][0], abs=2e-4) and runtime in file["runtime"]
    assert engine["problem"].startswith("student.fp32.engine.json is missing")
    assert "not a whole ONNX file" in damaged["problem"] and str(run) not in damaged["problem"]


def test_without_an_ordinary_model_the_page_says_how_to_get_one_and_compare_adds_one(train_once):
    alone = Demo(train_once("pgd_at"))
    assert "natural_twin=true" in views.of_image(
        alone, views.SIDE_BY_SIDE, alone.gallery.images[0], alone.usual_settings()
    )
    paired = Demo(train_once("pgd_at"), [train_once("natural")])
    assert [model.role for model in paired.models] == ["ordinary", "student"] and "twin" not in str(paired.notes)


def test_class_names_stay_text_and_other_classes_are_refused(train_once, tmp_path):
    run = shutil.copytree(train_once("pgd_at"), tmp_path / "<i>run")
    manifest = json.loads((run / "manifest.json").read_text())
    (run / "manifest.json").write_text(json.dumps(manifest | {"classes": [f"<b>x</b>{n}" for n in range(10)]}))
    demo = Demo(run)
    settings = Settings("FGSM", "linf", 8, 1, 2, 0, None)
    for view in (views.SIDE_BY_SIDE, views.BUDGET, views.SALIENCY):
        page = views.of_image(demo, view, demo.gallery.images[0], settings)
        assert "&lt;b&gt;x" in page and "<b>x" not in page
    assert "<i>" not in views.heading(demo) and "<b>x" not in views.controls(demo, 0, "") + views.stage(demo, 0)
    with pytest.raises(InputError, match="other classes"):
        Demo(run, [train_once("natural")])


@pytest.mark.parametrize(
    "change",
    [
        {0: "DeepFool"},
        {1: "l7"},
        {2: -1},
        {2: 256},
        {2: float("nan")},
        {2: "8"},
        {3: 0},
        {3: 10**9},
        {3: 2.5},
        {4: "Cat"},
        {5: None},
    ],
)
def test_values_out_of_range_are_refused(demo, change):
    values = dict(enumerate(("PGD", "linf", 8, 20, "", 0, "")))
    read_settings(demo.manifest, *values.values())
    with pytest.raises(InputError):
        read_settings(demo.manifest, *(values | change).values())


def test_no_run_and_a_busy_port_are_named(demo_run):
    assert "robustc distill quickstart" in refused("demo")
    with socket.create_server(("127.0.0.1", 0)) as other:
        assert "is busy" in refused("demo", demo_run, "--port", other.getsockname()[1])
