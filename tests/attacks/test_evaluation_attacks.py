import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pyautoattack import AutoAttack
from pyautoattack.fab_projections import projection_l2, projection_linf
from torch.nn.functional import cosine_similarity, cross_entropy

import robustc
from helpers import network, sample_pixels
from robustc import InputError
from robustc.attacks.apgd import checkpoints
from robustc.attacks.catalog import KINDS, named_attack
from robustc.attacks.fab import step_to_plane
from robustc.attacks.goals import log_odds_against
from robustc.attacks.search import Search, Victim
from robustc.attacks.threat import threat_for
from robustc.evaluation.suite import measuring
from robustc.models.model import quick_logits

SHORT = [kind if kind.endswith("fgsm") else f"{kind}-12" for kind in KINDS if kind != "patch"]  # it has no budget


def attacked(name, model, threat, x, labels, classes=10, **victim):
    torch.manual_seed(0)
    attack, fooled, examples = named_attack(name), torch.zeros(len(x), dtype=torch.bool), x.clone()
    victim = Victim(**dict.fromkeys(("logits", "gradients", "query", "source"), model) | victim)
    for round_number in range(attack.rounds_for(classes)):
        rows = (~fooled).nonzero()[:, 0]
        if len(rows):
            search = Search(victim, threat, x[rows], labels[rows])
            attack.run(search, round_number)
            fooled[rows], examples[rows] = search.fooled, search.examples
    return fooled, examples


def linear_problem(norm, classes=2, count=60):
    """Images whose exact distances to a linear model's boundary are known."""
    torch.manual_seed(0)
    weight, x = torch.randn(classes, 48), 0.5 + 0.2 * (torch.rand(count, 3, 4, 4) - 0.5)

    def model(x):
        return (x.reshape(len(x), -1) - 0.5) @ weight.T

    labels = model(x).argmax(1)
    gaps = model(x).gather(1, labels[:, None]) - model(x)
    slopes = (weight[labels][:, None] - weight).norm(1 if norm == "linf" else 2, dim=2)
    return model, x, labels, (gaps / slopes).nan_to_num(torch.inf).amin(1)


@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize("name", [*SHORT[:9], "square-400"])
def test_on_a_linear_model_each_attack_fools_exactly_the_images_within_reach(name, norm):
    model, x, labels, distances = linear_problem(norm)
    eps = distances.median().item() * 1.0001
    fooled, _ = attacked(name, model, threat_for(norm, eps), x, labels, classes=2)
    assert not fooled[distances > eps].any()
    assert fooled[distances < (0.5 if "square" in name else 0.9) * eps].all()


@pytest.mark.parametrize("classes", [3, 4, 8])
@pytest.mark.parametrize("name", ["apgd-t-30", "fab-t-30"])
def test_targeted_attacks_find_the_nearest_of_several_classes(name, classes):
    model, x, labels, distances = linear_problem("linf", classes)
    eps = distances.median().item() * 1.0001
    fooled, _ = attacked(name, model, threat_for("linf", eps), x, labels, classes)
    assert fooled[distances < 0.9 * eps].all() and not fooled[distances > eps].any()


@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.1), ("l2", 1.5), ("linf", 0)])
@pytest.mark.parametrize("name", SHORT)
def test_every_success_is_real_and_within_the_budget(name, norm, eps):
    model, x = network(size=8), torch.rand(40, 3, 8, 8).mul(1.4).sub(0.2).clamp(0, 1)
    labels, before = model(x).argmax(1), x.clone()
    fooled, examples = attacked(name, model, threat_for(norm, eps), x, labels, classes=3)
    assert fooled.any() == (eps > 0)
    assert torch.equal(model(examples).argmax(1) != labels, fooled)
    assert (examples - x).flatten(1).norm(torch.inf if norm == "linf" else 2, dim=1).max() <= eps * (1 + 1e-5)
    assert examples.min() >= 0 and examples.max() <= 1 and torch.equal(x, before)


@pytest.mark.parametrize("name", SHORT)
def test_fooling_the_stand_in_does_not_count(name):
    model, x, labels, _ = linear_problem("linf")
    always_right = torch.tensor([[1.0, 0.0]])
    fooled, _ = attacked(
        name,
        model,
        threat_for("linf", 0.3),
        x[labels == 0],
        labels[labels == 0],
        2,
        logits=lambda x: always_right.repeat(len(x), 1),
    )
    assert not fooled.any()


def test_a_transfer_attack_asks_the_victim_once_and_takes_no_gradient_from_it():
    model, x, labels, _ = linear_problem("linf")
    asked = []
    fooled, _ = attacked(
        "transfer-pgd",
        model,
        threat_for("linf", 0.3),
        x,
        labels,
        2,
        gradients=None,
        query=lambda x: asked.append(1) or model(x),
    )
    assert fooled.all() and len(asked) == 1


@pytest.mark.parametrize("name", ["fgsm", "pgd", "apgd-ce-20"])
def test_scaling_the_logits_does_not_blunt_cross_entropy_attacks(name):
    model, x, labels, distances = linear_problem("linf")
    threat = threat_for("linf", distances.median().item() * 1.0001)
    assert attacked(name, lambda x: 1e5 * model(x), threat, x, labels, 2)[0].sum() == 30


def test_log_odds_climb_the_same_way_as_cross_entropy():
    logits, labels = torch.randn(20, 6, dtype=torch.float64, requires_grad=True), torch.arange(20) % 6
    ours, theirs = log_odds_against(logits, labels), cross_entropy(logits, labels, reduction="none")
    torch.testing.assert_close(torch.nn.functional.softplus(ours), theirs)
    gradients = [torch.autograd.grad(loss.sum(), logits)[0] for loss in (ours, theirs)]
    assert cosine_similarity(*gradients).min() > 1 - 1e-9


def test_apgd_checks_its_step_size_when_the_paper_does():
    assert list(checkpoints(100)) == [22, 41, 57, 70, 80, 87, 93, 99]


@given(st.integers(0, 999), st.sampled_from(["linf", "l2"]), st.sampled_from([0.1, 3, 500]))
def test_fabs_projection_is_the_references(seed, norm, scale):
    torch.manual_seed(seed)
    x, normal = torch.rand(5, 3, 4, 4).mul(1.4).sub(0.2).clamp(0, 1), torch.randn(5, 3, 4, 4)
    value = scale * torch.randn(5)
    project = projection_linf if norm == "linf" else projection_l2
    expected = project(x.flatten(1), normal.flatten(1), (normal * x).sum((1, 2, 3)) - value)
    np.testing.assert_allclose(step_to_plane(x, normal, value, norm).flatten(1), expected, atol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.1), ("l2", 1.5)])
@pytest.mark.parametrize("name", ["apgd-ce-30", "apgd-t-30x2", "fab-t-30x2", "square-400"])
def test_each_attack_is_as_strong_as_autoattacks(train_once, name, norm, eps):
    model, (x, labels) = robustc.load(train_once("starship")), sample_pixels(150)
    right = model(x).argmax(1) == labels
    x, labels = x[right].clone(memory_format=torch.contiguous_format), labels[right]
    reference = AutoAttack(
        model, norm=norm.capitalize(), eps=eps, seed=0, version="custom", attacks=[named_attack(name).kind]
    )
    reference.apgd.n_restarts = reference.fab.n_restarts = 1
    reference.apgd.n_iter = reference.apgd_targeted.n_iter = reference.fab.n_iter = 30
    reference.apgd_targeted.n_target_classes = reference.fab.n_target_classes = 2
    reference.square.n_queries = 400
    theirs = int((reference.run_standard_evaluation(x, labels)[1] != labels).sum())
    ours = int(attacked(name, quick_logits(model), threat_for(norm, eps), x, labels, logits=model)[0].sum())
    assert theirs >= 5
    assert ours >= theirs - (4 if "square" in name else 1)


@pytest.mark.parametrize(("count", "fooled", "left"), [(16, 3, 16), (16, 9, 8), (8, 4, 4), (64, 15, 64), (64, 17, 48)])
def test_fooled_images_leave_even_a_small_batch_of_photos(count, fooled, left):
    model, x, labels, _ = linear_problem("linf", count=count)
    wrong = torch.arange(count) < fooled
    search = Search(Victim(model, model, model), threat_for("linf", 0.01), x, torch.where(wrong, 1 - labels, labels))
    search.settle(x, wrong)
    assert len(search.x) == left
    assert all((search.x == image).flatten(1).all(1).any() for image in x[fooled:])
    assert torch.equal(search.fooled, wrong)


def test_attack_names():
    assert [(a.name, a.steps, a.rounds) for a in map(named_attack, ["PGD20", "pgd-50x5", "APGD_T", "fab-t"])] == [
        ("pgd-20", 20, 1),
        ("pgd-50x5", 50, 5),
        ("apgd-t", 100, 9),
        ("fab-t", 100, 9),
    ]
    for name, message in (("sqare", "Did you mean 'square'"), ("fgsm-5", "one step"), ("pgd-0", "not an attack")):
        with pytest.raises(InputError, match=message):
            named_attack(name)


@pytest.mark.parametrize("name", ["apgd-ce-12", "fab-t-12", "square-12"])
def test_the_search_may_round_to_tf32_and_the_judge_never_does(name):
    model, x, labels, _ = linear_problem("linf")
    rounded = {"search": set(), "judge": set()}

    def noting(role):
        return lambda x: [rounded[role].add(torch.backends.cudnn.allow_tf32), model(x)][1]

    with measuring(torch.device("cpu")):
        attacked(name, noting("search"), threat_for("linf", 0.05), x, labels, classes=2, logits=noting("judge"))
    assert rounded == {"search": {True}, "judge": {False}}
