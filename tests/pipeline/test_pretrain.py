"""The `pretrain` recipe, and the start that robustc ships from it."""

from pathlib import Path

import pytest
import torch
from PIL import Image
from torch.nn.functional import cosine_similarity
from torchvision.transforms.functional import five_crop, to_tensor

import robustc
from helpers import refused, sets, write_scenes
from robustc.attacks.pgd import pgd
from robustc.attacks.threat import threat_for
from robustc.networks.network import open_network
from robustc.pipeline.job import prepare
from robustc.recipe.load import load_recipe
from robustc.recipe.schema import Shape
from robustc.runs import Run

BRIEF = {"data.image_size": 32, "train.max_steps": 2, "train.batch_size": 4, "train.device": "cpu"}
PRETRAIN = BRIEF | {"teacher.arch": "mobilenetv2", "teacher.input_size": 32, "student.input_size": 32}


@pytest.fixture
def photos():
    write_scenes(Path("sorted"), {"train/a": 6, "train/b": 6, "test/a": 1, "test/b": 1}, seed=100)
    return BRIEF | {"data.source": "sorted", "teacher": None, "data.flip": True, "data.light": True}


@pytest.mark.slow
def test_unlabelled_photos_give_a_start_for_another_run(photos):
    write_scenes(Path("any"), {".": 30})
    start = Run(Path(robustc.distill("pretrain", PRETRAIN | {"data.unlabelled": "any"})["run"]))
    assert start.manifest().data.images == {"train": 3, "val": 3, "test": 3, "unlabelled": 24}
    assert "Give it as student.weights" in refused("evaluate", start.path)
    run = robustc.distill("photos", photos | {"student.weights": start.path, "evaluate.suite": "none"})["run"]
    assert Run(Path(run)).manifest().model.started_from == start.manifest().weights_sha256


@pytest.mark.parametrize(("keys", "cure"), [({}, "data.unlabelled=FOLDER"), ({"data.unlabelled": "few"}, "thousands")])
def test_too_few_photos_are_refused(keys, cure):
    write_scenes(Path("few"), {".": 3})
    assert cure in refused("distill", "pretrain", *sets(PRETRAIN | keys))


@pytest.mark.parametrize(
    ("arch", "weights"), [("mobilenetv2", "robustc"), ("resnet18", "timm"), ("timm/resnet50", "timm")]
)
def test_auto_is_our_own_start_where_there_is_one(arch, weights):
    assert load_recipe("photos", {"student.arch": arch}).recipe.student.weights == weights


def test_our_own_start_is_refused_for_another_network():
    words = sets({"student.arch": "resnet18", "student.weights": "robustc"})
    assert "fit only a mobilenetv2" in refused("recipes", "check", "photos", *words)


@pytest.mark.slow
def test_our_own_start_has_half_the_rate_and_an_ordinary_twin(photos):
    ours, plain = (prepare(load_recipe("photos", photos | {"student.weights": each})) for each in ("auto", "timm"))
    assert (ours.recipe.train.lr, plain.recipe.train.lr) == (1.5e-3, 3e-3)
    assert ours.spec.started_from != ours.natural().spec.started_from == plain.spec.started_from


@pytest.mark.slow
def test_an_attack_hardly_moves_the_features_of_our_own_start():
    page = Image.open(Path(__file__).parents[2] / "docs/demo.png").convert("RGB").resize((256, 256))
    x = torch.stack(five_crop(to_tensor(page), 128))

    def kept(weights):
        shape = {"classes": "ab", "channels": 3, "image_size": 128, "statistics": ([], [])}
        model = open_network("mobilenetv2", Shape(weights=weights), **shape).model.eval()
        clean = model.outputs(x).features.detach()

        def drift(x_adv):
            return -cosine_similarity(model.outputs(x_adv).features, clean)

        torch.manual_seed(0)
        return -drift(pgd(drift, x, threat_for("linf", 4 / 255), 5)).mean().item()

    assert kept("robustc") > 0.8 and kept("timm") < 0.5
