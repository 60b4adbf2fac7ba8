"""A pretrained student is held near the feature maps that it started with."""

import pytest
import timm
import torch

from helpers import CPU, LABELS, TINY, assert_same_run, cli, learner, network, sets, stop_after, take_steps
from robustc.networks.classifier import Classifier
from robustc.runs import open_run
from robustc.train.anchor import Anchor
from robustc.train.execution import Execution

PLAIN = Execution(CPU, False)


def maps_by_timm(student, x):
    """timm's own choice of each stage's output, from its own network of that kind."""
    name = {"resnet18": "resnet18", "mobilenetv2": "mobilenetv2_100"}[student.spec.arch]
    theirs = timm.create_model(name, features_only=True).eval()
    ours = list(student.plain_state_dict().values())
    theirs.load_state_dict(dict(zip(theirs.state_dict(), ours, strict=False)))
    return theirs((x - student.mean) / student.std)[-2:]


@pytest.mark.parametrize("tuned", [False, True])
@pytest.mark.parametrize("arch", ["resnet18", "mobilenetv2"])
def test_the_distance_is_from_the_first_weights_clean_maps_to_todays_attacked_ones(arch, tuned):
    student, later = (network(arch, 64, seed=seed, width=1.0, stem_stride=4) for seed in (0, 1))
    x, x_adv = torch.rand(2, 4, 3, 64, 64)
    pairs = zip(maps_by_timm(later, x_adv), maps_by_timm(student, x), strict=True)
    expected = sum((maps - goal).square().mean() / goal.var() for maps, goal in pairs)

    anchor = Anchor(student, Execution(CPU, tuned))
    assert anchor.distance(x, x, student.outputs).item() == pytest.approx(0, abs=1e-5)
    student.load_state_dict(later.state_dict())
    assert anchor.distance(x, x_adv, student.outputs).item() == pytest.approx(expected.item(), rel=1e-3)


@pytest.mark.parametrize(
    "arch", ["wrn-16-1", "preactresnet18", "timm/test_resnet", "timm/test_convnext", "timm/test_vit"]
)
def test_it_reaches_the_first_layer_of_any_family_and_leaves_no_hook(arch):
    student, (x, x_adv) = network(arch, 32), torch.rand(2, 4, 3, 32, 32)
    Anchor(student, Execution(CPU, True)).distance(x, x_adv, student.outputs).backward()
    first = next(module for module in student.modules() if isinstance(module, torch.nn.Conv2d))
    assert first.weight.grad.abs().sum() > 0
    assert not any(module._forward_hooks for module in student.modules())


def test_it_holds_the_student_nearer_and_costs_no_further_pass_of_it(monkeypatch):
    drift, passes, outputs = [], [], Classifier.outputs
    monkeypatch.setattr(Classifier, "outputs", lambda model, x: (passes.append(model), outputs(model, x))[1])
    x = torch.rand(len(LABELS), 3, 16, 16, generator=torch.Generator().manual_seed(0))
    for weight in (0, 3):
        made, _ = learner("pgd_at", PLAIN, pretrained=True, train={"anchor": weight})
        measure = Anchor(made.student, PLAIN)
        passes.clear()
        assert ("anchor" in take_steps(made, 10)) == bool(weight)
        assert sum(model is made.student for model in passes) == 30
        drift.append(measure.distance(x, x, made.student.outputs).item())
    assert drift[1] < 0.9 * drift[0]


def test_random_first_weights_are_no_anchor():
    assert "anchor" not in take_steps(learner("pgd_at", PLAIN, train={"anchor": 1})[0], 1)


@pytest.mark.slow
def test_a_resumed_run_keeps_the_anchor_that_it_began_with(train_once, monkeypatch, no_report):
    keys = TINY | {"method.name": "pgd_at", "student.weights": train_once("natural"), "train.anchor": 0.3}
    words = ["distill", "quickstart_road", *sets(keys), "--resume", "--out"]
    cli(*words, "whole")
    with monkeypatch.context() as patch:
        stop_after(patch, 3)
        assert cli(*words, "broken").exit_code == 130
    assert cli(*words, "broken").exit_code == 0
    assert_same_run("whole", "broken")
    assert open_run("whole").metrics()[-1]["terms"]["anchor"] > 0
