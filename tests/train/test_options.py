"""What combines with any method: label smoothing, GradAlign, IGDM, AWP and weight averaging."""

import copy
from collections import Counter

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

import robustc
from helpers import CPU, EVERY_OPTION, LABELS, TINY, learner, network, take_steps
from robustc.data.batches import Images
from robustc.networks.classifier import Classifier
from robustc.recipe.schema import Train
from robustc.train import loop
from robustc.train.average import WeightAverage
from robustc.train.distributed import current_group
from robustc.train.execution import Execution
from robustc.train.rates import with_suited_rate

PLAIN = Execution(CPU, False)
CLOCK = torch.tensor([0.5, 0.5], dtype=torch.float64)


def images():
    return Images(
        torch.rand(8, 3, 16, 16, generator=torch.Generator().manual_seed(0)).double(), LABELS, torch.arange(8)
    )


def test_label_smoothing_is_torchs():
    made, _ = learner("natural", PLAIN, dtype=torch.float64, train={"label_smoothing": 0.1})
    expected = cross_entropy(made.student(images().x), LABELS, label_smoothing=0.1)
    assert made.step(images(), *CLOCK)["clean"].item() == pytest.approx(expected.item())


@pytest.mark.parametrize("elapsed", [0.01, 0.5])
def test_awp_steps_from_the_weights_along_the_gradient_at_the_perturbed_ones(elapsed):
    made, _ = learner("natural", PLAIN, dtype=torch.float64, train={"awp": 0.02, "weight_decay": 0})
    start, trial, moved = (copy.deepcopy(made.student) for _ in range(3))
    cross_entropy(trial(images().x), LABELS).backward()
    for weight, tried in zip(moved.parameters(), trial.parameters(), strict=True):
        if weight.dim() > 1 and elapsed > 0.05:
            weight.data += 0.02 * weight.data.norm() * tried.grad / tried.grad.norm()
    cross_entropy(moved(images().x), LABELS).backward()

    made.step(images(), CLOCK[0], torch.tensor(elapsed))
    for now, before, at in zip(made.student.parameters(), start.parameters(), moved.parameters(), strict=True):
        torch.testing.assert_close(now, before - 0.03 * at.grad)
    torch.testing.assert_close(list(made.student.buffers()), list(moved.buffers()))


@pytest.mark.parametrize(("arch", "method"), [("mobilenetv2", "pgd_at"), ("resnet18", "at_prm"), ("resnet18", "road")])
def test_all_of_them_together_learn_the_same_on_both_paths(arch, method):
    train, states = EVERY_OPTION | {"lr": 0.01, "anchor": 0.3}, []
    for tuned in (False, True):
        made, _ = learner(method, Execution(CPU, tuned), arch, torch.float64, pretrained=True, train=train)
        assert {"grad_align", "igdm", "anchor"} < take_steps(made).keys()
        states.append(made.state())
    torch.testing.assert_close(*states, rtol=1e-4, atol=1e-5)


# With two attack steps: passes of the student, of the teacher, and of a peer or natural model.
@pytest.mark.parametrize(
    ("method", "train", "passes"),
    [
        *((method, {}, (3, 0, 0)) for method in ("pgd_at", "seat")),
        *((method, {}, (5, 0, 0)) for method in ("trades", "score")),
        ("mart", {}, (4, 0, 0)),
        ("hat", {}, (6, 0, 1)),
        ("lbgat", {}, (5, 0, 1)),
        ("road", {}, (4, 0, 1)),
        *((method, {}, (3, 1, 0)) for method in ("ard", "akd", "gacd")),
        *((method, {}, (4, 1, 0)) for method in ("rslad", "starship", "crdnd")),
        ("iad", {}, (4, 2, 0)),
        ("kd_swa", {}, (3, 1, 1)),
        ("adaad", {}, (3, 3, 0)),
        ("adaiad", {}, (4, 3, 0)),
        ("ada_starship", {}, (4, 4, 0)),
        ("adaad", {"igdm": 1}, (4, 4, 0)),
    ],
)
def test_a_step_makes_only_the_passes_that_its_formula_needs(method, train, passes, monkeypatch):
    made, teacher = learner(method, PLAIN, train=train)
    counts, outputs = Counter(), Classifier.outputs

    def counted(model, x):
        counts[0 if model is made.student else 1 if model is teacher else 2] += 1
        return outputs(model, x)

    monkeypatch.setattr(Classifier, "outputs", counted)
    take_steps(made, 1)
    assert tuple(counts[role] for role in range(3)) == passes


@pytest.mark.parametrize("kind", ["ema", "swa"])
def test_the_average_follows_its_formula_and_leaves_the_live_weights_alone(kind):
    student, values = network().train(), np.random.default_rng(0).random(12)
    bias = student.backbone.fc.bias
    average, moving = WeightAverage(kind, student, Train(ema_decay=0.4, swa_start=0.25), 12), bias[0].item()
    for step, value in enumerate(values):
        bias.data.fill_(value)
        average.update(step)
        decay = min(0.4, (step + 1) / (step + 10))
        moving = decay * moving + (1 - decay) * value

    live, x = copy.deepcopy(student.state_dict()), torch.rand(64, 3, 16, 16)
    with average.applied([x], current_group()):
        assert bias[0].item() == pytest.approx(moving if kind == "ema" else values[3:].mean())
        conv = next(module for module in student.modules() if isinstance(module, torch.nn.Conv2d))
        norm = next(module for module in student.modules() if isinstance(module, torch.nn.BatchNorm2d))
        measured = conv((x - student.mean) / student.std).mean((0, 2, 3))
        assert torch.allclose(norm.running_mean, measured, atol=1e-5) == (kind == "swa")
    torch.testing.assert_close(student.state_dict(), live, rtol=0, atol=0)


@pytest.mark.slow
def test_the_averaged_weights_are_the_ones_validated_and_kept(no_report, monkeypatch):
    seen, live = [], []

    def validate(learner, images):
        seen.append(learner.student.backbone.fc.bias.detach().clone())
        return {"val_clean": 50.0, "val_robust": 50.0 - len(seen)}

    def update(average, step, update=WeightAverage.update):
        live.append(average._student.backbone.fc.bias.detach().clone())
        update(average, step)

    monkeypatch.setattr(loop, "validate", validate)
    monkeypatch.setattr(WeightAverage, "update", update)
    run = robustc.distill("quickstart_road", TINY | {"train.average": "swa"})["run"]
    assert torch.equal(robustc.load(run).backbone.fc.bias, seen[-1])
    torch.testing.assert_close(seen[-1], torch.stack(live[8:]).mean(0))


def test_the_scale_changes_only_a_rate_that_was_picked():
    def rate(**keys):
        return with_suited_rate(Train(optimizer="adamw", lr_scale="1/3", **keys), network(), pretrained=True).lr

    assert (rate(lr="auto"), rate(lr=0.002)) == (pytest.approx(1e-3), 0.002)


def test_a_start_learns_the_same_whatever_the_size_of_its_weights():
    """Under BatchNorm the two starts are one function, so an update must change them alike."""

    def change(times):
        torch.manual_seed(0)
        model, x = network().train(), torch.rand(16, 3, 32, 32)
        weights = [each.weight for each in model.modules() if isinstance(each, torch.nn.Conv2d)]
        for weight in weights:
            weight.data *= times
        rate = with_suited_rate(Train(optimizer="adamw", lr="auto", lr_scale="auto"), model, pretrained=True).lr
        before = model(x)
        before[:, 0].square().mean().backward()
        torch.optim.AdamW(weights, rate / 100).step()
        return float((model(x) - before).detach().norm())

    assert change(7) == pytest.approx(change(1), rel=0.1)
