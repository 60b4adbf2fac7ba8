"""`robust:NAME` and `hf:OWNER/NAME/FILE`, on generated files in their makers' layouts."""

import json

import huggingface_hub
import pytest
import torch
import torchvision
from huggingface_hub.errors import EntryNotFoundError
from typer.testing import CliRunner

from helpers import as_teacher, network
from robustc import InputError
from robustc.cli.main import app
from robustc.networks.hub import weights_file
from robustc.recipe.load import load_recipe
from robustc.recipe.robust_weights import CATALOGUE

X = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
MEAN, STD = torch.tensor([0.485, 0.4, 0.3]).view(3, 1, 1), torch.tensor([0.229, 0.3, 0.4]).view(3, 1, 1)
RESNET18 = "robust:imagenet_resnet18_linf_4"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serves REPOSITORY/REVISION/FILE from a folder. Call it for a place to put one."""

    def place(repository, filename, revision=None):
        path = tmp_path / repository / (revision or "main") / filename
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def download(repository, filename, revision, cache_dir):
        if not (path := place(repository, filename, revision)).is_file():
            raise EntryNotFoundError(filename)
        return str(path)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return place


def settled(model):
    """With BatchNorm statistics that fit, or a deep untrained network's logits would not depend on its input."""
    for module in model.modules():
        module.momentum = None
    with torch.no_grad():
        model(torch.randn(16, 3, 32, 32))
    return model.eval()


def as_robustness_saves(model, inner="model"):
    tensors = {
        f"module.{at}.{name}": each for at in (inner, f"attacker.{inner}") for name, each in model.state_dict().items()
    }
    for at in ("normalizer", "attacker.normalize"):
        tensors |= {f"module.{at}.new_mean": MEAN, f"module.{at}.new_std": STD}
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 30)
    return {"model": tensors, "optimizer": optimizer.state_dict(), "schedule": schedule, "epoch": 90, "amp": None}


@pytest.mark.parametrize(
    ("name", "file", "theirs", "inner"),
    [
        ("imagenet_resnet18_linf_4", "resnet18_linf_eps4.0.ckpt", "resnet18", "model"),
        ("imagenet_mobilenetv2_l2_3", "mobilenet_l2_eps3.ckpt", "mobilenet_v2", "model.model"),
        pytest.param(
            "imagenet_resnet50_linf_0.5", "resnet50_linf_eps0.5.ckpt", "resnet50", "model", marks=pytest.mark.slow
        ),
    ],
)
def test_the_robustness_librarys_checkpoints(name, file, theirs, inner, hub):
    torch.manual_seed(0)
    model = settled(torchvision.models.get_model(theirs, num_classes=5))
    path = hub("madrylab/robust-imagenet-models", file)
    torch.save(as_robustness_saves(model, inner), path, _use_new_zipfile_serialization=False)
    ours = as_teacher(CATALOGUE[name].arch, f"robust:{name}", input_size=32)
    torch.testing.assert_close(ours(X), model((X - MEAN) / STD), atol=1e-3, rtol=1e-3)
    assert ours.spec.mean == [0.485, 0.4, 0.3]


def test_robustbenchs_normaliser_is_read_and_a_damaged_one_refused():
    model = network("timm/test_resnet", size=32, mean=MEAN.flatten().tolist(), std=STD.flatten().tolist())
    tensors = {f"model.{name}": each for name, each in model.backbone.model.state_dict().items()}
    torch.save(tensors | {"normalize.mean": MEAN[None], "normalize.std": STD[None]}, "w.pt")
    torch.testing.assert_close(as_teacher("timm/test_resnet", "w.pt", input_size=32)(X), model(X))
    for damaged in (tensors | {"normalize.std": 0 * STD}, {"normalize.std": STD}):
        torch.save(damaged | {"normalize.mean": MEAN}, "w.pt")
        with pytest.raises(InputError, match="is not a whole timm/test_resnet"):
            as_teacher("timm/test_resnet", "w.pt")


def test_a_file_of_a_repository_is_fetched_with_the_settings_beside_it(hub):
    for name in ("best/model.safetensors", "best/config.json"):
        hub("Some/one", name, "v2").touch()
    location = load_recipe(
        "quickstart", ["student.weights=hf:Some/one/best/model.safetensors@v2"]
    ).recipe.student.weights
    assert weights_file(location, "resnet18") == hub("Some/one", "best/model.safetensors", "v2")
    with pytest.raises(InputError, match="is no file of that repository"):
        weights_file(location.removesuffix("@v2"), "resnet18")
    wide = hub("wzekai99/DM-Improves-AT", "checkpoint/cifar100_linf_wrn70-16.pt")
    wide.touch()
    assert weights_file("robust:cifar100_wrn70_16_linf_8", "wrn-70-16") == wide


def test_a_name_implies_its_network(tmp_path):
    for name, each in CATALOGUE.items():
        recipe = load_recipe("quickstart", [f"{role}.weights=robust:{name}" for role in ("student", "teacher")]).recipe
        assert (recipe.student.arch, recipe.student.width, recipe.teacher.arch) == (each.arch, 1, each.arch)
    (tmp_path / "mine.yaml").write_text(
        "data: {source: sample}\nmethod: {name: ard}\nstudent: {weights: 'robust:ImageNet-ResNet18-linf-4'}\n"
        "teacher: {arch: wrn-28-10, weights: 'robust:cifar10_wrn28_10_linf_8'}"
    )
    student = load_recipe("mine.yaml").recipe.student
    assert (student.arch, student.weights) == ("resnet18", RESNET18)


@pytest.mark.parametrize(
    ("sets", "message"),
    [
        ([f"teacher.weights={RESNET18}", "teacher.arch=timm/resnet50"], "is a resnet18, not a timm/resnet50"),
        ([f"student.weights={RESNET18}", "student.width=0.5"], "Set width to 1"),
        (["student.weights=robust:imagenet_resnet18_linf_40"], "Did you mean 'imagenet_resnet18_linf_4'"),
        (["student.weights=hf:some/one/../w.pt"], "names no hub model"),
    ],
)
def test_mistakes_are_refused_with_the_recipe(sets, message):
    with pytest.raises(InputError, match=message):
        load_recipe("quickstart", sets)


def test_the_listing_says_whose_figures_they_are():
    rows = {row["name"]: row for row in json.loads(CliRunner().invoke(app, ["weights", "--json"]).stdout)}
    assert rows[RESNET18]["source"] == "hf:madrylab/robust-imagenet-models/resnet18_linf_eps4.0.ckpt"
    assert rows[RESNET18]["threat"] == {"norm": "linf", "eps": 4 / 255}
    text = CliRunner().invoke(app, ["weights"]).stdout
    assert all(name in text for name in CATALOGUE) and "robustc did not measure them" in text
