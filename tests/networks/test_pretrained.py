"""Weights from elsewhere give the logits that their own code gives, or are refused."""

import os

import pytest
import safetensors.torch
import timm
import torch
from huggingface_hub import constants, hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError
from timm.data import ImageNetInfo
from torch.nn import functional as F

import robustc
from helpers import TINY, as_teacher, network, sample_pixels
from robustc import InputError
from robustc.files import cache_folder
from robustc.networks.hub import weights_file

X = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


class Checkpoint(dict):
    """Makes up each tensor the first time that a network, written as plain functions, asks for it by name."""

    def conv(self, name, x, outputs, kernel, stride=1, padding=0):
        shape = outputs, x.shape[1], kernel, kernel
        weight = self.setdefault(f"{name}.weight", torch.randn(shape) / (x.shape[1] * kernel**2) ** 0.5)
        return F.conv2d(x, weight, None, stride, padding)

    def norm(self, name, x):
        parts = ("running_mean", "running_var", "weight", "bias")
        centres = (0, 1, 1, 0)
        return F.batch_norm(
            x,
            *(
                self.setdefault(f"{name}.{p}", c + torch.rand(x.shape[1]) - 0.5)
                for p, c in zip(parts, centres, strict=True)
            ),
        )

    def head(self, name, x):
        weight = self.setdefault(f"{name}.weight", torch.randn(10, x.shape[1]))
        return F.linear(x.mean((2, 3)), weight, self.setdefault(f"{name}.bias", torch.randn(10)))


def trades_wide(c, x):
    x = c.conv("conv1", x, 16, 3, 1, 1)
    for stage, width in ((1, 32), (2, 64), (3, 128)):
        for block in range(2):
            name, stride = f"block{stage}.layer.{block}", 2 if stage > 1 and not block else 1
            active = c.norm(f"{name}.bn1", x).relu()
            y = c.norm(f"{name}.bn2", c.conv(f"{name}.conv1", active, width, 3, stride, 1)).relu()
            shortcut = x if block else c.conv(f"{name}.convShortcut", active, width, 1, stride)
            x = shortcut + c.conv(f"{name}.conv2", y, width, 3, 1, 1)
    c["sub_block1.layer.0.conv1.weight"] = torch.randn(32, 16, 3, 3)
    return c.head("fc", c.norm("bn1", x).relu())


def swish_wide(c, x, mean=(0.4914, 0.4822, 0.4465), std=(0.2471, 0.2435, 0.2616)):
    x = c.conv("init_conv", (x - torch.tensor(mean).view(3, 1, 1)) / torch.tensor(std).view(3, 1, 1), 16, 3, 1, 1)
    for stage, width in enumerate((32, 64, 128)):
        for block in range(2):
            name, stride = f"layer.{stage}.block.{block}", 2 if stage and not block else 1
            active = F.silu(c.norm(f"{name}.batchnorm_0", x))
            y = c.conv(f"{name}.conv_0", F.pad(active, (2 - stride, 1) * 2), width, 3, stride)
            y = c.conv(f"{name}.conv_1", F.silu(c.norm(f"{name}.batchnorm_1", y)), width, 3, 1, 1)
            x = y + (x if block else c.conv(f"{name}.shortcut", active, width, 1, stride))
    return c.head("logits", F.silu(c.norm("batchnorm", x)))


def swish_wide_with_its_own_statistics(c, x):
    c["mean"], c["std"] = torch.full((3, 1, 1), 0.5), torch.full((3, 1, 1), 0.25)
    return swish_wide(c, x, (0.5,) * 3, (0.25,) * 3)


def trades_resnet(c, x):
    x = c.norm("bn1", c.conv("conv1", x, 64, 3, 1, 1)).relu()
    for stage in range(1, 5):
        for block in range(2):
            name, width, stride = f"layer{stage}.{block}", 32 * 2**stage, 2 if stage > 1 and not block else 1
            y = c.norm(f"{name}.bn1", c.conv(f"{name}.conv1", x, width, 3, stride, 1)).relu()
            if stride == 2:
                x = c.norm(f"{name}.shortcut.1", c.conv(f"{name}.shortcut.0", x, width, 1, 2))
            x = (x + c.norm(f"{name}.bn2", c.conv(f"{name}.conv2", y, width, 3, 1, 1))).relu()
    return c.head("linear", x)


@pytest.mark.parametrize(
    ("layout", "arch", "prefix", "nest"),
    [
        (trades_wide, "wrn-16-2", "", None),
        (trades_resnet, "resnet18", "module.", "state_dict"),
        (swish_wide, "wrn-16-2", "module.0.", "model_state_dict"),
        (swish_wide_with_its_own_statistics, "WRN-16-2-Swish", "", None),
    ],
)
def test_researchers_checkpoints(layout, arch, prefix, nest, tmp_path):
    torch.manual_seed(0)
    expected = layout(checkpoint := Checkpoint(), X)
    tensors = {prefix + name: tensor for name, tensor in checkpoint.items()}
    torch.save({nest: tensors, "epoch": 76} if nest else tensors, tmp_path / "w.pt")
    torch.testing.assert_close(as_teacher(arch, tmp_path / "w.pt", classes=10)(X), expected, atol=1e-4, rtol=1e-4)


def saved_by_transformers(kind, folder, **changes):
    import transformers

    settings = {
        "hidden_size": 192,
        "num_attention_heads": 3,
        "intermediate_size": 768,
        "image_size": 32,
        "num_labels": 5,
    }
    model_class = getattr(transformers, kind)
    model = model_class(model_class.config_class(**settings | changes)).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.02 * torch.randn_like(parameter))
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text('{"image_mean": [0.1, 0.2, 0.3], "image_std": [0.5, 0.5, 0.5]}')
    return model


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "arch"),
    [
        ("ViTForImageClassification", "timm/vit_tiny_patch16_224"),
        ("DeiTForImageClassificationWithTeacher", "timm/deit_tiny_distilled_patch16_224"),
    ],
)
def test_transformers_key_names_size_and_statistics(kind, arch, tmp_path):
    theirs = saved_by_transformers(kind, tmp_path)
    expected = theirs((X - torch.tensor([0.1, 0.2, 0.3]).view(3, 1, 1)) / 0.5).logits
    torch.testing.assert_close(as_teacher(arch, tmp_path)(X), expected, atol=1e-4, rtol=0)


@pytest.mark.slow
def test_another_head_count_is_refused_though_every_shape_fits(tmp_path):
    saved_by_transformers("ViTForImageClassification", tmp_path, num_attention_heads=6)
    with pytest.raises(InputError, match="6 attention heads, not 3"):
        as_teacher("timm/vit_tiny_patch16_224", tmp_path)


@pytest.fixture
def hub():
    try:
        hf_hub_download("timm/resnet18.a1_in1k", "config.json", cache_dir=cache_folder("hub"))
    except LocalEntryNotFoundError:
        pytest.skip("needs the Hugging Face hub")


@pytest.mark.slow
@pytest.mark.sweep
def test_the_real_vit_b_gives_transformers_logits(hub):
    import transformers

    ours = as_teacher("timm/vit_base_patch16_224", "hf:google/vit-base-patch16-224", classes=1000, size=224)
    x = F.interpolate(sample_pixels(2)[0], 224).expand(-1, 3, -1, -1)
    theirs = transformers.AutoModelForImageClassification.from_pretrained(
        "google/vit-base-patch16-224", cache_dir=cache_folder("hub")
    )
    with torch.no_grad():
        torch.testing.assert_close(ours(x), theirs(2 * x - 1).logits, atol=1e-3, rtol=0)


@pytest.mark.slow
def test_timms_hub_entry_gives_timms_logits_in_either_resnet18(hub):
    theirs = timm.create_model("resnet18.a1_in1k", pretrained=True, cache_dir=cache_folder("hub")).eval()
    mean, std = (torch.tensor(theirs.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    expected = theirs((F.interpolate(X, 224, mode="bilinear") - mean) / std)
    for arch in ("resnet18", "timm/resnet18"):
        torch.testing.assert_close(as_teacher(arch, "timm", classes=1000)(X), expected, atol=1e-3, rtol=0)


def test_an_unreachable_hub_is_named_with_a_cure(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match=r"could not be fetched.*set weights to its folder"):
        weights_file("hf:someone/something", "resnet18")


def test_a_vit_at_a_small_size_keeps_most_of_what_it_saw_at_its_own(tmp_path):
    """The patches' response to an enlarged image is kept, so the logits nearly are."""
    torch.manual_seed(0)
    safetensors.torch.save_file(timm.create_model("test_vit", num_classes=5).state_dict(), tmp_path / "w.safetensors")
    large = as_teacher("timm/test_vit", tmp_path / "w.safetensors", size=40)
    small = as_teacher("timm/test_vit", tmp_path / "w.safetensors", size=40, patch_size=4)
    assert (large.spec.input_size, small.spec.input_size) == (160, 40)
    x = F.interpolate(torch.rand(8, 3, 4, 4), 40, mode="bicubic").clamp(0, 1)
    assert (small(x) - large(x)).norm() < 0.25 * (large(x) - large(x).mean(0)).norm()
    fewer = as_teacher("timm/test_vit", tmp_path / "w.safetensors", patch_size=4)
    assert fewer.backbone.model.pos_embed.shape[1] == 1 + 8 * 8
    with pytest.raises(InputError, match="do not tile"):
        as_teacher("timm/test_vit", tmp_path / "w.safetensors", patch_size=5)


def test_an_imagenet_head_serves_a_subset_of_its_classes_by_name(tmp_path):
    safetensors.torch.save_file(timm.create_model("test_vit").state_dict(), tmp_path / "w.safetensors")
    names = ImageNetInfo().label_names()
    whole, part = (as_teacher("timm/test_vit", tmp_path / "w.safetensors", c) for c in (1000, [names[7], names[3]]))
    torch.testing.assert_close(part(X), whole(X)[:, [7, 3]])
    with pytest.raises(InputError, match=r"not trained on these 2 classes[\s\S]*teacher.adapt=auto"):
        as_teacher("timm/test_vit", tmp_path / "w.safetensors", ["ants", "bees"])


@pytest.mark.slow
def test_a_runs_weights_alone_bring_their_preprocessing_and_classes(robust_run, tmp_path):
    student, x = robustc.load(robust_run), sample_pixels(4)[0]
    student.sureness = None
    alone = (robust_run / "student.safetensors").rename(tmp_path / "copy.safetensors")
    ours = as_teacher(TINY["student.arch"], alone, ["Bag", "Coat"], size=28, channels=1, width=0.125)
    torch.testing.assert_close(ours(x), student(x)[:, [8, 4]])


def test_weights_that_do_not_fit_or_could_run_code_are_refused(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    good = network().state_dict()
    last = "backbone.layer4.1.conv2.weight"
    files = {
        "is missing": {name: tensor for name, tensor in good.items() if name != last},
        "is not part of it": good | {"backbone.layer5.weight": torch.ones(1)},
        r"is \[3\], not": good | {last: torch.ones(3)},
        "NaN": good | {last: good[last] * torch.nan},
        "plain tensors": {"weights": Payload()},
    }
    for message, content in files.items():
        torch.save(content, tmp_path / "w.pt")
        with pytest.raises(InputError, match=message):
            as_teacher("resnet18", tmp_path / "w.pt", width=0.125)
    (tmp_path / "cut.safetensors").write_bytes(b"\x10" * 30)
    with pytest.raises(InputError, match="be read"):
        as_teacher("resnet18", tmp_path / "cut.safetensors")
    assert not (tmp_path / "ran").exists()
