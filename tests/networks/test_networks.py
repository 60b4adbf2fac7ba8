import pytest
import safetensors.torch
import timm
import torch
import torchvision

from helpers import as_teacher, network
from robustc import InputError
from robustc.models.model import size_of
from robustc.networks.build import build


@pytest.mark.parametrize(
    ("arch", "reference", "macs"),  # multiply-accumulates as torchvision's documentation gives them
    [("resnet18", "resnet18", 1.814e9), ("resnet34", "resnet34", 3.664e9), ("mobilenetv2", "mobilenet_v2", 0.301e9)],
)
def test_at_photo_size_they_are_torchvisions_networks(arch, reference, macs, tmp_path):
    theirs, x = getattr(torchvision.models, reference)(), torch.rand(2, 3, 224, 224)
    with torch.no_grad():
        for _ in range(3):
            theirs(torch.rand(4, 3, 64, 64))
        torch.save(theirs.state_dict(), tmp_path / "w.pt")
        ours = as_teacher(arch, tmp_path / "w.pt", classes=1000, size=224)
        normalised = torchvision.transforms.functional.normalize(x, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
        torch.testing.assert_close(ours(x), theirs.eval()(normalised), rtol=1e-4, atol=1e-4)
    assert size_of(ours).macs == pytest.approx(macs, rel=2e-3)


@pytest.mark.parametrize(("arch", "parameters"), [("resnet18", 11_173_962), ("wrn-28-10", 36_479_194)])
def test_cifar_networks_have_their_published_size(arch, parameters):
    spec = network("resnet18", size=32, classes=10).spec.model_copy(update={"arch": arch, "width": 1})
    assert sum(parameter.numel() for parameter in build(spec).parameters()) == parameters


@pytest.mark.parametrize(("size", "stride"), [(28, 1), (32, 1), (64, 2), (128, 4)])
def test_the_stem_suits_the_image(size, stride):
    assert network(size=size).spec.stem_stride == stride


def test_a_timm_model_gets_its_own_size_mean_and_std_from_the_same_pixels(tmp_path):
    theirs = timm.create_model("test_vit", num_classes=5).eval()
    safetensors.torch.save_file(theirs.state_dict(), tmp_path / "w.safetensors")
    ours = as_teacher("timm/test_vit", tmp_path / "w.safetensors", channels=1)
    x, config = torch.rand(2, 1, 32, 32), theirs.pretrained_cfg
    resized = torch.nn.functional.interpolate(x, config["input_size"][1:], mode="bilinear").expand(-1, 3, -1, -1)
    expected = theirs(torchvision.transforms.functional.normalize(resized, config["mean"], config["std"]))
    torch.testing.assert_close(ours(x), expected)
    torch.testing.assert_close(theirs.head(ours.outputs(x).features), expected)


def test_timm_mistakes_are_refused():
    with pytest.raises(InputError, match="Did you mean 'resnet50'"):
        network("timm/resnet50x")
    with pytest.raises(InputError, match="input_size"):
        network("timm/inception_v3", size=16)
