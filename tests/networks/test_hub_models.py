"""`arch: hf:OWNER/NAME` gives the features and logits that transformers or timm gives."""

import json
import shutil
from pathlib import Path
from unittest.mock import MagicMock

import huggingface_hub
import pytest
import safetensors.torch
import timm
import torch
import transformers
from huggingface_hub.errors import EntryNotFoundError, GatedRepoError, LocalEntryNotFoundError

import robustc
from helpers import TINY, as_teacher, network
from robustc import InputError
from robustc.manifest import ModelSpec
from robustc.networks.build import build
from robustc.networks.network import open_network
from robustc.recipe.load import load_recipe
from robustc.recipe.overrides import apply_overrides
from robustc.recipe.schema import Student
from robustc.runs import Run

X = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
ARCH = "hf:Someone/Model"
VIT = {"hidden_size": 24, "num_attention_heads": 2, "num_hidden_layers": 2, "patch_size": 8, "image_size": 32}
MLP = VIT | {"intermediate_size": 52}
DINO = VIT | {"image_size": 88}  # stored at another size than it runs at
TEXT = {"hidden_size": 24, "num_attention_heads": 2, "num_hidden_layers": 1, "intermediate_size": 8, "vocab_size": 9}
TOWERS = {"vision_config": MLP, "text_config": TEXT}
STAGES = {"depths": [1, 2, 1, 1], "hidden_sizes": [16, 32, 48, 64]}


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """A folder that stands for every repository on the hub."""
    folder = tmp_path / "repository"
    folder.mkdir()

    def download(repository, name, **_):
        if not (folder / name).is_file():
            raise EntryNotFoundError(name)
        return str(folder / name)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return folder


def opened(arch=ARCH, classes="abcde", **shape):
    data = {"channels": 3, "image_size": 32, "statistics": ([0.3] * 3, [0.3] * 3)}
    return open_network(arch, Student(arch=arch, **shape), classes=list(classes), frozen=True, **data)


def saved(kind, settings, folder):
    torch.manual_seed(0)
    model_class = getattr(transformers, kind)
    model = model_class(model_class.config_class(**settings, num_labels=5)).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    model.save_pretrained(folder)
    steps = {"image_mean": [0.25] * 3, "image_std": [0.5] * 3, "size": {"shortest_edge": 40}, "crop_size": 32}
    (folder / "preprocessor_config.json").write_text(json.dumps(steps))
    return model


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("ViTForImageClassification", MLP | {"qkv_bias": False}),
        ("DeiTForImageClassification", MLP),
        ("DeiTForImageClassificationWithTeacher", MLP),
        ("Dinov2ForImageClassification", DINO),
        ("Dinov2ForImageClassification", DINO | {"use_swiglu_ffn": True}),
        ("Dinov2WithRegistersForImageClassification", DINO),
        ("CLIPForImageClassification", TOWERS),
        ("SiglipForImageClassification", TOWERS),
        ("ResNetForImageClassification", STAGES),
        ("ResNetForImageClassification", STAGES | {"layer_type": "basic"}),
        ("ConvNextForImageClassification", STAGES),
        ("ConvNextV2ForImageClassification", STAGES),
    ],
)
def test_classifiers_give_transformers_logits(kind, settings, repository):
    expected = saved(kind, settings, repository)(pixel_values=2 * X - 0.5).logits
    torch.testing.assert_close(opened().model(X), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("kind", "settings", "features"),
    [
        ("ViTModel", MLP, lambda model, x: model(x).last_hidden_state[:, 0]),
        ("DeiTModel", MLP, lambda model, x: model(x).last_hidden_state[:, 0]),
        ("Dinov2Model", DINO, lambda model, x: torch.cat([(y := model(x)[0])[:, 0], y[:, 1:].mean(1)], 1)),
        ("CLIPModel", TOWERS, lambda model, x: model.vision_model(x).pooler_output),
        ("CLIPVisionModel", MLP, lambda model, x: model(x).pooler_output),
        ("SiglipModel", TOWERS, lambda model, x: model.vision_model(x).pooler_output),
        ("SiglipVisionModel", MLP, lambda model, x: model(x).pooler_output),
        ("ResNetModel", STAGES, lambda model, x: model(x).pooler_output.flatten(1)),
        ("ConvNextModel", STAGES, lambda model, x: model(x).pooler_output),
    ],
)
def test_headless_models_give_transformers_features_and_a_blank_head(kind, settings, features, repository):
    expected = features(saved(kind, settings, repository), 2 * X - 0.5)
    model, _, rows = opened()
    torch.testing.assert_close(model.outputs(X).features, expected, atol=1e-4, rtol=1e-4)
    assert rows is None and not model(X).any()


def test_the_stored_spec_rebuilds_a_hub_model_without_the_hub(repository):
    saved("Dinov2ForImageClassification", DINO, repository)
    model = opened(input_size=16).model
    shutil.rmtree(repository)
    again = build(ModelSpec.model_validate_json(model.spec.model_dump_json())).eval()
    again.load_state_dict(model.state_dict())
    assert torch.equal(again(X), model(X)) and again.backbone.model.pos_embed.shape[1] == 1 + 2 * 2


@pytest.mark.parametrize("flat", [False, True])
def test_a_timm_repository_is_built_with_its_own_arguments(flat, repository):
    theirs = timm.create_model("test_vit", num_classes=5, depth=1, img_size=32).eval()
    safetensors.torch.save_file(theirs.state_dict(), repository / "model.safetensors")
    config = {"architecture": "test_vit", "model_args": {"depth": 1, "img_size": 32}}
    settings = {"mean": [0.25] * 3, "std": [0.5] * 3, "input_size": [3, 32, 32]}
    config |= settings if flat else {"pretrained_cfg": settings}
    (repository / "config.json").write_text(json.dumps(config))
    torch.testing.assert_close(as_teacher(ARCH, "timm")(X), theirs(2 * X - 0.5))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "swin"}, "'swin'.*give timm/NAME"),
        ({"model_type": "resnet", "embedding_size": 32}, "embedding_size = 32.*timm/NAME"),
        ({"model_type": "vit", "image_size": [32, 64]}, "damaged, at the image size"),
        ({"model_type": "convnext"}, "damaged, at 'depths'"),
        ({"architecture": "test_vit.x:y"}, "timm has no model"),
        ({"architecture": "test_vit", "model_args": {"checkpoint_path": "w.pt"}}, "no part of a network"),
    ],
)
def test_configs_that_cannot_be_built_are_refused(config, message, repository):
    (repository / "config.json").write_text(json.dumps(config))
    if "architecture" in config:  # the others are refused before their weights are looked for
        safetensors.torch.save_file({"cls_token": torch.ones(1)}, repository / "model.safetensors")
    with pytest.raises(InputError, match=message):
        opened()


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (LocalEntryNotFoundError("no answer"), "could not be fetched"),
        (GatedRepoError("401", response=MagicMock()), "is gated"),
    ],
)
def test_a_model_whose_preprocessing_is_out_of_reach_is_refused(error, message, repository, monkeypatch):
    saved("ViTForImageClassification", MLP, repository)
    download = huggingface_hub.hf_hub_download

    def failing(repository, name, **options):
        if name == "preprocessor_config.json":
            raise error
        return download(repository, name, **options)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", failing)
    with pytest.raises(InputError, match=message):
        opened()


def test_timms_mobilenetv2_loads_into_ours(tmp_path):
    theirs = network("timm/mobilenetv2_100", size=32)
    safetensors.torch.save_file(theirs.backbone.model.state_dict(), tmp_path / "w.safetensors")
    ours = as_teacher("mobilenetv2", tmp_path / "w.safetensors", input_size=32)
    torch.testing.assert_close(ours(X), theirs(X), atol=1e-4, rtol=1e-4)


def test_switching_networks_keeps_them_pretrained(tmp_path):
    for arch, weights in (("mobilenetv2", "timm"), ("timm/resnet50", "timm"), (f"{ARCH}@v1", f"{ARCH}@v1")):
        recipe = load_recipe("photos", ["student.weights=timm", f"student.arch={arch}", f"teacher.arch={arch}"]).recipe
        assert {(each.arch, each.weights) for each in (recipe.student, recipe.teacher)} == {(arch, weights)}
    (tmp_path / "mine.yaml").write_text(f"extends: photos\nstudent: {{arch: '{ARCH}', weights: null}}")
    assert load_recipe("mine.yaml", ["student.arch=resnet18"]).recipe.student.weights == "timm"


def test_another_teacher_keeps_the_keys_that_are_not_about_the_network():
    keys = {"teacher": {"arch": "resnet18", "weights": "w.pt", "input_size": 112, "adapt": "head"}}
    assert apply_overrides(keys, [("teacher.arch", ARCH)]) == {"teacher": {"arch": ARCH, "adapt": "head"}}


@pytest.mark.slow
def test_a_hub_students_run_opens_and_teaches_without_the_hub(repository, no_report):
    saved("Dinov2WithRegistersModel", DINO, repository)
    short = TINY | {"train.max_steps": 1}
    run = robustc.distill("quickstart", short | {"student.arch": ARCH, "teacher": None, "method.name": "pgd_at"})["run"]
    shutil.rmtree(repository)
    student = robustc.load(run)
    x = X[:, :1, : student.spec.image_size, : student.spec.image_size]
    classes = Run(Path(run)).manifest().classes
    student.sureness = None
    assert student(x).any()
    torch.testing.assert_close(as_teacher(ARCH, run, classes, size=x.shape[-1], channels=1)(x), student(x))
