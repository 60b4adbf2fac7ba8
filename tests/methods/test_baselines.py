"""The papers' baselines and ablations against NumPy formulas, on networks of two layers."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

import oracles as o
from helpers import network
from robustc.attacks.threat import threat_for
from robustc.methods.base import Batch, Nets
from robustc.methods.registry import METHODS
from robustc.methods.regularisers import grad_align, igdm
from robustc.networks.classifier import Output
from robustc.recipe.method_options import METHOD_OPTIONS

IMAGES, CLASSES, PIXELS = 9, 5, 6


class Scene:
    """Each network is tanh features and a linear layer. `self.s(x)` and so on are the same in NumPy."""

    def __init__(self, name, progress=0.5, **options):
        torch.manual_seed(0)
        random = np.random.default_rng(0)
        self.x, self.adv = random.random((2, IMAGES, PIXELS))
        self.y = np.eye(CLASSES)[np.arange(IMAGES) % 4]
        self.memory = o.softmax(random.normal(size=(IMAGES, CLASSES)))
        self.weights = {
            role: (random.normal(size=(PIXELS, 4)), random.normal(size=(4, CLASSES))) for role in ("s", "t", "n", "p")
        }
        self.heads = {role: torch.tensor(pair[1], requires_grad=role in "sp") for role, pair in self.weights.items()}
        shape = SimpleNamespace(feature_count=lambda: 4, spec=network().spec)
        self.method = METHODS[name](METHOD_OPTIONS[name](name=name, **options), shape, shape).double()
        for parameter in self.method.parameters(recurse=False):
            parameter.data.normal_()
        x = self.pixels(self.x)
        teacher = self.net("t")(x) if self.method.uses_clean_teacher else None
        clock = torch.tensor(progress).double()
        self.batch = Batch(x, torch.tensor(self.y), clock, teacher, torch.tensor(self.memory), clock)
        self.nets = Nets(self.net("s"), self.net("t"), lambda _, x: self.net("p")(x), self.net("n"))

    def pixels(self, array):
        return torch.tensor(array).view(IMAGES, 1, 2, 3)

    def net(self, role):
        def run(x):
            features = (x.flatten(1) @ torch.tensor(self.weights[role][0])).tanh()
            return Output(features, features @ self.heads[role])

        return run

    def features(self, role, x):
        return np.tanh(x @ self.weights[role][0])

    def logits(self, role, x):
        return self.features(role, x) @ self.weights[role][1]

    def __call__(self, role, x, temperature=1):
        return o.softmax(self.logits(role, x) / temperature)

    def terms(self):
        return self.method.loss(self.batch, self.pixels(self.adv), self.nets).terms

    def values(self):
        return {name: term.mean().item() for name, term in self.terms().items()}

    def score(self):
        return self.method.objective(self.batch, self.nets)(self.pixels(self.adv)).mean().item()


def trades(p, beta):
    return {"clean": o.ce(p("s", p.x), p.y), "robust": beta * o.kl(p("s", p.x), p("s", p.adv))}


def mart(p):
    clean, attacked = p("s", p.x), p("s", p.adv)
    rival = np.array([max(row[label == 0]) for row, label in zip(attacked, p.y, strict=True)])
    return {
        "attacked": o.ce(attacked, p.y) - np.log(1.0001 - rival).mean(),
        "robust": 6 * np.mean(o.kl_rows(clean, attacked) * (1 - clean[p.y == 1])),
    }


def hat(p):
    label = np.eye(CLASSES)[p("n", p.adv).argmax(1)]
    return trades(p, 2.5) | {"helper": 0.5 * o.ce(p("s", p.x + 2 * (p.adv - p.x)), label)}


def lbgat(p):
    guide = np.mean((p.logits("s", p.adv) - p.logits("p", p.x)) ** 2)
    return {"guide": guide, "peer": o.ce(p("p", p.x), p.y), "robust": trades(p, 6)["robust"]}


def softened(p, role, seen, temperature):
    return temperature**2 * o.kl(p(role, seen, temperature), p("s", p.adv, temperature))


def introspection(p):
    return np.mean((1 - p("t", p.adv)[p.y == 1] ** 0.1) * o.kl_rows(p("s", p.x), p("s", p.adv)))


def kd_swa(p):
    teachers = {"teacher": 0.6 * softened(p, "t", p.adv, 2), "natural": 0.1 * softened(p, "n", p.adv, 2)}
    return {"attacked": 0.3 * o.ce(p("s", p.adv), p.y)} | teachers


def crdnd(p):
    corrected = o.softmax(p.logits("t", p.x) + p("t", p.x) @ p.method.correction.detach().numpy())
    clean, attacked = (o.info_nce(p("s", x), corrected, 0.5).mean() for x in (p.x, p.adv))
    return {"clean": 0.2 * clean, "attacked": 0.8 * attacked, "correction": o.ce(corrected, p.y)}


def gacd(p):
    weight, bias = (part.detach().numpy() for part in p.method.head.parameters())
    mismatch = o.info_nce(p.features("t", p.x), p.features("s", p.adv) @ weight.T + bias, 0.1, p.y.argmax(1))
    return {"attacked": o.ce(p("s", p.adv), p.y), "contrast": np.mean(p("t", p.x)[p.y == 1] * mismatch)}


def squared(first, second):
    return ((first - second) ** 2).sum(1).mean()


ATTACKS = {
    "ce": lambda p: o.ce(p("s", p.adv), p.y),
    "own": lambda p: o.kl(p("s", p.x), p("s", p.adv)),
    "squared": lambda p: squared(p("s", p.x), p("s", p.adv)),
    "teacher": lambda p: o.kl(p("t", p.x), p("s", p.adv)),
    "both": lambda p: o.kl(p("t", p.adv), p("s", p.adv)),
}


@pytest.mark.parametrize(
    ("name", "options", "attack", "formula"),
    [
        ("score", {}, "squared", lambda p: {"clean": squared(p("s", p.x), p.y), "robust": 4 * ATTACKS["squared"](p)}),
        ("mart", {}, "ce", mart),
        ("hat", {}, "own", hat),
        ("lbgat", {}, "own", lbgat),
        ("seat", {}, "ce", lambda p: {"attacked": ATTACKS["ce"](p)}),
        ("ard", {}, "ce", lambda p: {"teacher": softened(p, "t", p.x, 30)}),
        (
            "ard",
            {"alpha": 0.7, "temperature": 5},
            "ce",
            lambda p: {"teacher": 0.7 * softened(p, "t", p.x, 5), "clean": 0.3 * trades(p, 0)["clean"]},
        ),
        ("iad", {}, "ce", lambda p: {"teacher": softened(p, "t", p.x, 1), "self": introspection(p)}),
        ("iad", {"progress": 0.2}, "ce", lambda p: {"teacher": softened(p, "t", p.x, 1), "self": 0}),
        ("adaiad", {}, "both", lambda p: {"teacher": softened(p, "t", p.adv, 30), "self": introspection(p)}),
        (
            "rslad",
            {},
            "teacher",
            lambda p: {"clean": o.kl(p("t", p.x), p("s", p.x)) / 6, "attacked": 5 / 6 * ATTACKS["teacher"](p)},
        ),
        ("akd", {}, "ce", lambda p: {"attacked": o.ce(p("s", p.adv), 0.8 * p("t", p.adv) + 0.2 * p.y)}),
        ("kd_swa", {}, "ce", kd_swa),
        ("adaad", {}, "both", lambda p: {"attacked": ATTACKS["both"](p)}),
        (
            "adaad",
            {"alpha": 0.75},
            "both",
            lambda p: {"attacked": 0.75 * ATTACKS["both"](p), "clean": 0.25 * o.kl(p("t", p.x), p("s", p.x))},
        ),
        ("crdnd", {}, "ce", crdnd),
        ("gacd", {}, "ce", gacd),
    ],
)
def test_the_attack_and_the_loss_match_their_formulas(name, options, attack, formula):
    p = Scene(name, **options)
    assert p.values() == pytest.approx(formula(p))
    assert p.score() == pytest.approx(ATTACKS[attack](p))


def trained_by(p, term):
    learners = {"student": p.heads["s"], "peer": p.heads["p"], **dict(p.method.named_parameters(recurse=False))}
    slopes = torch.autograd.grad(p.terms()[term].sum(), list(learners.values()), allow_unused=True)
    return {name for name, slope in zip(learners, slopes, strict=True) if slope is not None}


def test_where_gradients_flow():
    assert trained_by(Scene("lbgat"), "guide") == {"student", "peer"}
    assert trained_by(Scene("crdnd"), "attacked") == {"student"}
    assert trained_by(Scene("crdnd"), "correction") == {"correction"}
    assert trained_by(Scene("road", symmetric=True), "peer") == {"peer"}


@pytest.mark.parametrize(
    ("options", "own", "peers"),
    [
        ({"mix_schedule": "linear"}, 0.4, 0.4),
        ({"mix_schedule": "fixed"}, 0.8, 0.8),
        ({"mix_schedule": "fixed", "student_soft_labels": False}, 0, 0.8),
        ({"mix_schedule": "fixed", "peer_soft_labels": False}, 0.8, 0),
    ],
)
def test_roads_soft_labels_can_be_scheduled_or_removed(options, own, peers):
    p = Scene("road", **options)
    assert p.values()["self"] == pytest.approx(o.ce(p("s", p.adv), (1 - own) * p.y + own * p.memory))
    assert p.values()["peer"] == pytest.approx(o.ce(p("p", p.x), (1 - peers) * p.y + peers * p("s", p.x)))


def test_symmetric_road_teaches_the_peer_by_kl():
    p = Scene("road", symmetric=True)
    assert p.values()["peer"] == pytest.approx(o.ce(p("p", p.x), p.y) + 5 * o.kl(p("s", p.x), p("p", p.x)))


def test_starship_can_reduce_its_statistics_instead_of_aligning_them():
    p = Scene("starship", statistics="reduce")
    spread = o.mix(*(np.abs(o.cov(p.features("s", x))).mean() for x in (p.x, p.adv)))
    likeness = o.mix(*((p("s", x) @ p("s", x).T).mean() for x in (p.x, p.adv)))
    assert (p.values()["covariance"], p.values()["gram"]) == pytest.approx((spread, 2 * likeness), rel=1e-3)


@pytest.mark.parametrize("left_out", ["clean", "attacked", "covariance"])
def test_a_part_of_starships_head_loss_can_be_left_out(left_out):
    p = Scene("starship", head_without=left_out, head_radius=0)
    weight, bias = (part.detach().numpy() for part in p.method.head.parameters())
    g, (clean, attacked) = p.features("t", p.x), (p.features("s", x) @ weight.T + bias for x in (p.x, p.adv))
    parts = {
        "clean": 0.2 * np.mean((clean - g) ** 2),
        "attacked": 0.8 * np.mean((attacked - g) ** 2),
        "covariance": o.mix(*(o.d(o.cov(part), o.cov(g)) for part in (clean, attacked))),
    }
    assert p.values()["head"] == pytest.approx(sum(parts.values()) - parts[left_out], rel=1e-3)


def test_igdm_matches_its_formula():
    p = Scene("pgd_at")
    teachers, students = (o.softmax(p.logits(role, p.adv) - p.logits(role, 2 * p.x - p.adv)) for role in "ts")
    assert igdm(p.batch, p.pixels(p.adv), p.nets).mean().item() == pytest.approx(0.5 * o.kl(teachers, students))


def test_grad_align_matches_its_formula_and_trains_the_student():
    p, threat = Scene("pgd_at"), threat_for("linf", 0.3)
    torch.manual_seed(3)
    nearby = np.clip(p.x + threat.noise(p.batch.x).flatten(1).numpy(), 0, 1)
    first, last = p.weights["s"]
    here, there = (((p("s", x) - p.y) @ last.T * (1 - p.features("s", x) ** 2)) @ first.T for x in (p.x, nearby))
    torch.manual_seed(3)
    term = grad_align(p.batch, threat, p.nets)
    np.testing.assert_allclose(term.detach(), 1 - (o.unit(here) * o.unit(there)).sum(1), atol=1e-9)
    assert torch.autograd.grad(term.sum(), p.heads["s"])[0].any()
