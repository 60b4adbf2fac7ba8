"""Each term against its formula, and where its gradient goes. The networks are replaced by fixed outputs."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

import oracles
from helpers import network
from robustc.methods.base import Batch, Nets
from robustc.methods.registry import METHODS
from robustc.networks.classifier import Output
from robustc.recipe.method_options import METHOD_OPTIONS

IMAGES, CLASSES, FEATURES, TEACHER_FEATURES = 7, 4, 5, 3


def scene(name, logit_scale=2.0, **options):
    torch.manual_seed(1)

    def leaf(columns, scale=1.0):
        return (scale * torch.randn(IMAGES, columns, dtype=torch.float64)).requires_grad_()

    leaves = {key: leaf(CLASSES, logit_scale) for key in ("z", "z_adv", "t", "t_adv", "peer")}
    leaves |= {"f": leaf(FEATURES), "f_adv": leaf(FEATURES, 2), "g": leaf(TEACHER_FEATURES, 3)}
    v = SimpleNamespace(**leaves)
    x, x_adv = torch.zeros(1), torch.ones(1)
    student = SimpleNamespace(feature_count=lambda: FEATURES, spec=network(classes=CLASSES).spec, named_modules=list)
    teacher = SimpleNamespace(feature_count=lambda: TEACHER_FEATURES)
    method = METHODS[name](METHOD_OPTIONS[name](name=name, **options), student, teacher).double()
    batch = Batch(
        x=x,
        y=torch.eye(CLASSES, dtype=torch.float64)[torch.arange(IMAGES) % CLASSES],
        progress=torch.tensor(0.3, dtype=torch.float64),
        elapsed=torch.tensor(0.3),
        teacher=Output(v.g.detach(), v.t.detach()),
        memory=leaf(CLASSES).detach().softmax(1),
    )
    nets = Nets(
        student=lambda pixels: Output(v.f, v.z) if pixels is x else Output(v.f_adv, v.z_adv),
        teacher=lambda pixels: Output(v.g, v.t if pixels is x else v.t_adv),
        run=lambda _, pixels: Output(v.f, v.peer) if pixels is x else None,
        natural=lambda _: Output(v.f, v.peer.detach()),
    )
    loss, score = method.loss(batch, x_adv, nets), method.objective(batch, nets)(x_adv)
    if "starship" in name:
        leaves["head"] = method.head.weight
    n = {key: tensor.detach().numpy() for key, tensor in leaves.items()}
    n |= {key: oracles.softmax(n[key]) for key in ("z", "z_adv", "t", "t_adv", "peer")}
    n = SimpleNamespace(y=batch.y.numpy(), memory=batch.memory.numpy(), **n)
    return SimpleNamespace(method=method, loss=loss, score=score, leaves=leaves, n=n)


def values(s):
    return {name: term.mean().item() for name, term in s.loss.terms.items()}


def reached(term, s):
    gradients = torch.autograd.grad(term.sum(), list(s.leaves.values()), allow_unused=True, retain_graph=True)
    return {name for name, gradient in zip(s.leaves, gradients, strict=True) if gradient is not None and gradient.any()}


def test_every_method_has_options():
    assert METHODS.keys() == METHOD_OPTIONS.keys()


def test_baselines_match_their_formulas():
    s = scene("natural")
    assert values(s) == pytest.approx({"clean": oracles.ce(s.n.z, s.n.y)})
    s = scene("pgd_at")
    assert values(s) == pytest.approx({"attacked": oracles.ce(s.n.z_adv, s.n.y)})
    s = scene("trades")
    assert values(s) == pytest.approx({"clean": oracles.ce(s.n.z, s.n.y), "robust": 6 * oracles.kl(s.n.z, s.n.z_adv)})


@pytest.mark.parametrize("radius", [0, 0.005, 0.2])
@pytest.mark.parametrize("name", ["starship", "ada_starship"])
def test_starship_matches_its_formulas(name, radius):
    s = scene(name, head_radius=radius)
    n, bias = s.n, s.method.head.bias.detach().numpy()
    target = n.t if name == "starship" else n.t_adv
    expected = oracles.starship(n.f, n.f_adv, n.z, n.z_adv, n.g, n.t, target, n.head, bias, radius)
    assert values(s) == pytest.approx(expected, rel=2e-4)  # the power's smoothing at zero is the difference


def test_starship_can_lean_on_the_labels_and_leave_out_its_clean_pass():
    s = scene("starship", label_share=0.3, clean_pass=False)
    n, bias = s.n, s.method.head.bias.detach().numpy()
    target = 0.7 * n.t + 0.3 * n.y
    expected = oracles.starship(n.f_adv, n.f_adv, n.z_adv, n.z_adv, n.g, target, target, n.head, bias, 0.005)
    assert expected.pop("within") == pytest.approx(0, abs=1e-12)
    assert values(s) == pytest.approx(expected, rel=2e-4)


def test_centring_changes_the_two_terms_with_a_gram_matrix():
    s = scene("starship", gram_centred=True)
    expected = values(scene("starship")) | oracles.centred_gram_terms(s.n.f, s.n.f_adv, s.n.z, s.n.z_adv, s.n.t)
    assert values(s) == pytest.approx(expected, rel=2e-4)


def test_the_heads_perturbation_raises_its_loss():
    assert values(scene("starship"))["head"] > 1.001 * values(scene("starship", head_radius=0))["head"]


def test_road_matches_its_formulas_and_remembers_the_attacked_prediction():
    s = scene("road")
    assert values(s) == pytest.approx(oracles.road(s.n.z, s.n.z_adv, s.n.peer, s.n.y, s.n.memory, 0.3))
    np.testing.assert_allclose(s.loss.remember.numpy(), s.n.z_adv)


@pytest.mark.parametrize(
    ("name", "formula", "sources"),
    [
        ("pgd_at", lambda n: oracles.ce(n.z_adv, n.y), {"z_adv"}),
        ("road", lambda n: oracles.ce(n.z_adv, n.y), {"z_adv"}),
        ("trades", lambda n: oracles.kl(n.z, n.z_adv), None),
        ("starship", lambda n: oracles.kl(n.t, n.z_adv), {"z_adv"}),
        ("ada_starship", lambda n: oracles.kl(n.t_adv, n.z_adv), {"z_adv", "t_adv"}),
    ],
)
def test_what_the_attack_maximises(name, formula, sources):
    s = scene(name)
    assert s.score.mean().item() == pytest.approx(formula(s.n))
    assert sources is None or reached(s.score, s) == sources


STARSHIP_FLOW = {
    "predictions": {"z", "z_adv"},
    "covariance": {"f", "f_adv", "head"},
    "gram": {"z", "z_adv"},
    "within": {"f", "f_adv", "z", "z_adv"},
    "head": {"head"},
}


@pytest.mark.parametrize(
    ("name", "options", "flow"),
    [
        ("trades", {}, {"clean": {"z"}, "robust": {"z", "z_adv"}}),
        ("road", {}, {"self": {"z_adv"}, "robust": {"z", "z_adv"}, "guide": {"z"}, "peer": {"peer"}}),
        ("starship", {}, STARSHIP_FLOW),
        ("ada_starship", {}, STARSHIP_FLOW),
        ("starship", {"head_reaches_backbone": True}, STARSHIP_FLOW | {"head": {"head", "f", "f_adv"}}),
    ],
)
def test_where_gradients_flow(name, options, flow):
    s = scene(name, **options)
    assert {term: reached(value, s) for term, value in s.loss.terms.items()} == flow


def test_the_three_blockings_split_the_within_gradient_between_them():
    def gradient(blocked):
        s = scene("starship", within_blocked=blocked)
        return torch.autograd.grad(s.loss.terms["within"], s.leaves["f"])[0]

    whole, partial = gradient("none"), [gradient(block) for block in ("clean", "cross", "attacked")]
    torch.testing.assert_close(sum(partial), 2 * whole)  # each block is left out of exactly one of the three
    assert not torch.allclose(partial[0], whole) and not torch.allclose(partial[1], whole)
    torch.testing.assert_close(partial[2], whole)  # the attacked block does not depend on clean features


@pytest.mark.parametrize("term", ["covariance", "gram", "within", "head"])
def test_a_weight_scales_its_term_and_zero_removes_it(term):
    assert term not in values(scene("starship", **{f"{term}_weight": 0}))
    one, three = (values(scene("starship", **{f"{term}_weight": weight}))[term] for weight in (1, 3))
    assert three == pytest.approx(3 * one)


@pytest.mark.parametrize("name", METHODS)
def test_losses_and_gradients_are_finite_at_extreme_confidence(name):
    s = scene(name, logit_scale=1e4)
    total = sum(term.mean() for term in s.loss.terms.values()) + s.score.mean()
    gradients = torch.autograd.grad(total, list(s.leaves.values()), allow_unused=True)
    assert total.isfinite()
    assert all(gradient.isfinite().all() for gradient in gradients if gradient is not None)
