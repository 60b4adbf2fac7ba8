"""A student's sureness and threshold, and the attacks on them."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import robustc
from helpers import CPU, TINY, cli_json, model_of, refused, sample_pixels, sample_test, scene
from robustc.abstention import choose_abstention, with_goal
from robustc.data.listing import Split
from robustc.evaluation.not_sure import measure_abstention, measure_fallback, measure_strangers
from robustc.evaluation.request import read_request
from robustc.evaluation.suite import run_suite
from robustc.manifest import ThreatRecord
from robustc.models.formats.run import open_student
from robustc.networks.sureness import Sureness
from robustc.runs import Run

EPS = 0.05


def write_strangers(count=40):
    Path("strangers").mkdir()
    for seed in range(count):
        scene(seed, (28, 28)).convert("L").save(f"strangers/{seed}.png")
    return "strangers"


def as_pixels(images):
    return torch.from_numpy(images).permute(0, 3, 1, 2) / 255


def auroc(own, strangers):
    return np.mean([(one > other) + (one == other) / 2 for one in own for other in strangers])


def test_the_figures_are_the_closed_form_ones_for_a_linear_model():
    """Its logits are w.x and -w.x, so an attack moves w.x by exactly the budget times the L1 length of w."""
    random = np.random.default_rng(0)
    weight = torch.tensor(random.normal(size=16), dtype=torch.float32)
    model = model_of(lambda x: ((x.flatten(1) - 0.5) @ weight)[:, None] * torch.tensor([1, -1]), 2)
    pixels, others = (random.integers(40, 216, (count, 4, 4, 1), np.uint8) for count in (300, 100))
    own, strange = (model.logits(as_pixels(each))[:, 0].numpy() for each in (pixels, others))
    images = Split(pixels, (own + random.normal(0, 0.5, 300) < 0).astype(np.int64))
    lead, reach, threshold = np.where(images.labels, -own, own), 0.01 * weight.abs().sum().item(), 0.3
    request = read_request(ThreatRecord(norm="linf", eps=0.01), "quick")
    plain, sure = run_suite(model, images, request), np.abs(own) >= threshold

    found = measure_abstention(plain, request, threshold)
    assert found.answered == pytest.approx(100 * sure.mean(), abs=0.01)
    assert found.right_when_sure == pytest.approx(100 * (lead[sure] > 0).mean(), abs=0.01)
    assert found.fooled_and_sure == pytest.approx(100 * (reach - lead >= threshold).mean(), abs=0.01)
    assert found.fooled_and_sure > 100 * (-lead >= threshold).mean() + 1
    assert found.curve[0].answered == 100
    assert found.curve[0].attacked == pytest.approx(100 * plain.robust.mean(), abs=0.4)
    assert all(point.attacked <= point.clean for point in found.curve)

    found = measure_strangers(plain, Split(others, np.zeros(100, np.int64)), request, threshold)
    assert found.answered == (np.abs(strange) >= threshold).sum()
    assert found.answered_attacked == (np.abs(strange) + reach >= threshold).sum() > found.answered
    assert found.auroc == pytest.approx(auroc(np.abs(own), np.abs(strange)), abs=1e-3)
    assert found.auroc_attacked == pytest.approx(auroc(np.abs(own), np.abs(strange) + reach), abs=2e-3)

    always_first = model_of(lambda x: torch.tensor([1.0, 0]).expand(len(x), 2), 2)
    found = measure_fallback(plain, always_first, images, request, threshold)
    assert found.clean == pytest.approx(100 * np.where(sure, lead > 0, images.labels == 0).mean(), abs=0.01)
    assert found.robust == pytest.approx(100 * (lead - reach >= threshold).mean(), abs=0.01)
    assert found.handed_on == pytest.approx(100 * (~sure).mean(), abs=0.01)


def test_a_nan_is_no_answer_and_counts_for_the_attacker():
    model = model_of(lambda x: torch.stack([(x.mean((1, 2, 3)) - 0.5).sqrt() + 2, x.mean((1, 2, 3))], 1), 2)
    images = Split(np.uint8([10, 20, 230, 240]).reshape(4, 1, 1, 1), np.zeros(4, np.int64))
    request = read_request(ThreatRecord(norm="linf", eps=0.01), attacks="pgd-2")
    found = measure_abstention(run_suite(model, images, request), request, 1.0)
    assert (found.answered, found.right_when_sure, found.fooled_and_sure) == (50, 100, 50)


def plain_pgd_wins(network, x, eps, how_near):
    """Shares no code with robustc's attacks. `how_near` is at least 0 where the attacker has won."""
    torch.manual_seed(1)
    moved, won = (x + torch.empty_like(x).uniform_(-eps, eps)).clamp(0, 1), how_near(network(x)) >= 0
    for _ in range(30):
        value = how_near(network(moved.requires_grad_()))
        won |= value >= 0
        moved = moved.detach() + eps / 6 * torch.autograd.grad(value.sum(), moved)[0].sign()
        moved = moved.clamp(x - eps, x + eps).clamp(0, 1)
    return 100 * won.float().mean().item()


def test_an_independent_pgd_does_no_better_than_the_report(robust_run):
    words = ["--suite", "quick", "--limit", 60, "--teacher", "skip", "--eps", EPS]
    report = cli_json("evaluate", robust_run, *words, "--strangers", write_strangers(), "--fallback", "teacher")
    network, (x, labels), figures = robustc.load(robust_run), sample_pixels(60), report["abstention"]
    threshold, is_label = figures["threshold"], torch.nn.functional.one_hot(labels, 10).bool()

    def right_and_best_wrong(logits):
        return logits[is_label], logits.masked_fill(is_label, -torch.inf).amax(1)

    def wrong_and_sure(logits):
        right, wrong = right_and_best_wrong(logits)
        return torch.minimum(wrong - right, wrong - threshold)

    def wrong_or_not_sure(logits):
        right, wrong = right_and_best_wrong(logits)
        return wrong.clamp_min(threshold) - right

    strangers = as_pixels(np.stack([np.asarray(Image.open(file)) for file in Path("strangers").iterdir()])[..., None])
    answered = plain_pgd_wins(network, strangers, EPS, lambda logits: logits.amax(1) - threshold)
    assert answered <= figures["strangers"]["answered_attacked"] + 0.01
    assert 0 < plain_pgd_wins(network, x, EPS, wrong_and_sure) <= figures["fooled_and_sure"] + 0.01
    assert 100 - plain_pgd_wins(network, x, EPS, wrong_or_not_sure) >= report["with_fallback"]["robust"] - 0.01
    assert figures["fooled_and_sure"] <= 100 - report["robust"] + 0.01
    assert 0 < report["with_fallback"]["robust"] <= report["robust"]
    assert report["with_fallback"]["handed_on"] == pytest.approx(100 - figures["answered"], abs=0.011)
    assert figures["strangers_answered"] < figures["answered"] - 30 and figures["strangers"]["auroc"] > 0.85
    page = Path(report["page"]).read_text()
    assert "Not sure" in page and f"{figures['strangers']['auroc']:.2f}" in page


def test_sureness_changes_no_probability_and_no_headline_figure(robust_run):
    network, x = robustc.load(robust_run), sample_pixels(40)[0]
    shifted, network.sureness = network(x), None
    torch.testing.assert_close(shifted.softmax(1), network(x).softmax(1), atol=1e-5, rtol=0)
    assert (shifted - network(x)).std() > 0.5

    model, run = open_student(Run(robust_run), CPU), Run(robust_run)
    request = read_request(model.threat, "quick")
    run.update_manifest(abstention=None)
    without = open_student(run, CPU)
    assert without.threshold is None and without.identity != model.identity
    assert np.array_equal(*(run_suite(each, sample_test(40), request).robust for each in (model, without)))


def test_the_threshold_keeps_most_right_answers_and_a_goal_moves_it():
    sureness = np.arange(1000.0)
    right = np.random.default_rng(0).random(1000) < sureness / 900
    chosen = choose_abstention(sureness, right)
    assert (sureness[right] >= chosen.threshold).mean() == pytest.approx(0.9, abs=0.003)
    assert 0.8 <= (sureness >= with_goal(chosen, "answered=80%").threshold).mean() < 0.83
    assert 0.9 <= right[sureness >= with_goal(chosen, "Accuracy = 90").threshold].mean() < 0.92


def test_given_strangers_become_less_sure_than_they_were():
    torch.manual_seed(0)
    own, strangers, other_strangers, held_out = torch.randn(4, 300, 48) * 0.97 ** torch.arange(48)
    own[:, 32:] = strangers[:, 32:] = other_strangers[:, 32:] = held_out[:, 32:] = 0
    strangers[:, 12:16] *= 8
    other_strangers[:, 12:16] *= 8
    logits = torch.zeros(300, 2)
    logits[::2, 0] = 0.1
    areas = []
    for given in ([], [strangers]):
        sureness = Sureness.fitted(own, given, held_out, logits)
        areas.append(auroc(*(sureness(each, logits).amax(1)[:60].numpy() for each in (held_out, other_strangers))))
    assert areas[0] < 0.5 and areas[1] > 0.9


@pytest.mark.usefixtures("short_attacks")
def test_strangers_that_were_learned_from_are_not_scored_and_a_resume_gives_an_older_run_a_threshold():
    keys = TINY | {"method.name": "pgd_at", "train.epochs": 1, "evaluate.limit": 30}
    assert robustc.distill("quickstart_road", keys, "run")["abstention"]["strangers_answered"] is None
    run, weights = Run(Path("run")), Path("run/student.safetensors").read_bytes()
    run.update_manifest(abstention=None)
    run.sureness_file.unlink()
    assert robustc.evaluate("run", attacks="fgsm", limit=8)["abstention"] is None
    assert "--resume" in refused("evaluate", "run", "--fallback", "run")

    report = robustc.distill("run/recipe.yaml", {"data.strangers": write_strangers(12)}, "run", resume=True)
    assert report["abstention"]["strangers"]["images"] == 6 and run.weights_file.read_bytes() == weights
    moved = robustc.evaluate("run", suite="quick", limit=30, strangers="strangers", sure="answered=30")
    assert moved["abstention"]["strangers"]["images"] == 6
    assert moved["abstention"]["threshold"] > run.report()["abstention"]["threshold"]

    Path("none").mkdir()
    assert "several images" in refused("evaluate", "run", "--strangers", "none")
    assert "answered=80" in refused("evaluate", "run", "--sure", "0.8")
    run.sureness_file.write_bytes(b"")
    assert "sureness.safetensors is missing, damaged" in refused("evaluate", "run")
