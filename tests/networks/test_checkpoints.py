"""Checkpoints as training frameworks and robustness papers write them."""

import pytest
import timm
import torch
import torchvision
from torch import nn
from torch.nn.functional import avg_pool2d, batch_norm, conv2d, linear, pad, relu, silu

from helpers import as_teacher, network
from robustc import InputError

X = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
PLAIN = {"mean": [0] * 3, "std": [1] * 3, "input_size": 32}


def under(prefix, tensors):
    return {prefix + name: tensor for name, tensor in tensors.items()}


def loaded(saved, arch="timm/test_resnet", name="w.pt", **shape):
    torch.save(saved, name)
    return as_teacher(arch, name, **shape)


@pytest.fixture(scope="module")
def two():
    return [timm.create_model("test_resnet", num_classes=5).eval() for _ in range(2)]


def test_a_network_is_found_among_what_frameworks_keep_beside_it(two, capsys):
    own, other = (model.state_dict() for model in two)
    body, one = {name: each for name, each in own.items() if not name.startswith("fc.")}, torch.ones(5)
    head = two[0].fc.state_dict()
    for saved, said in (
        ({"state_dict": under("net.", own) | {"criterion.weight": one, "val_acc.tp": one}}, "criterion.weight"),
        ({"state_dict": under("model.", own) | under("model_ema.module.", other)}, "'model', not 'model_ema'"),
        ({"state": {"model": under("module._orig_mod.", own), "optimizers": {"a": {"b": one}}}}, ""),
        (torch.optim.swa_utils.AveragedModel(two[0]).state_dict(), "n_averaged"),
        ({"ema": {"module": own, "updates": 4}}, ""),
        (own | {"epoch": 3}, ""),
        (under("backbone.", body) | under("classifier.", head), ""),
        (body | under("fc.1.", head), ""),
    ):
        torch.testing.assert_close(loaded(saved, **PLAIN)(X), two[0](X))
        assert said in capsys.readouterr().err


def test_what_could_change_an_answer_is_refused_and_never_dropped(two):
    own, hidden = two[0].state_dict(), nn.Linear(5, 5).state_dict()
    body = {name: each for name, each in own.items() if not name.startswith("fc.")}
    for saved in (
        under("model.", own) | under("head.", hidden),
        under("model.", own) | {"temperature": torch.ones(1)},
        body | under("fc.0.", two[0].fc.state_dict()) | under("fc.2.", hidden),
    ):
        with pytest.raises(InputError, match=r"does not fit|not trained on these"):
            loaded(saved, **PLAIN)


@pytest.mark.parametrize(("mean", "std", "prefix", "white"), [("0.mean", "0.std", "1.", 1), ("mu", "sigma", "", 255)])
def test_a_wrappers_normalisation_is_taken(two, mean, std, prefix, white):
    statistics = {mean: torch.tensor([0.25, 0.5, 0.75]) * white, std: torch.tensor([0.5, 0.25, 0.5]) * white}
    spec = loaded(statistics | under(prefix, two[0].state_dict()), input_size=32).spec
    assert (spec.mean, spec.std) == ([0.25, 0.5, 0.75], [0.5, 0.25, 0.5])


def test_saved_class_names_put_the_outputs_in_order():
    model = torchvision.models.resnet18(num_classes=3).eval()
    saved = {"model": model.state_dict(), "classes": ["c", "a", "b"]}
    torch.testing.assert_close(loaded(saved, "resnet18", classes=list("abc"), **PLAIN)(X), model(X)[:, [1, 2, 0]])


def preact_by_hand(tensors, x, raw, swish):
    """As He et al. describe it, on the names that RobustBench's files have."""
    activation = silu if swish else relu

    def normed(x, name):
        return activation(
            batch_norm(x, *(tensors[f"{name}.{part}"] for part in ("running_mean", "running_var", "weight", "bias")))
        )

    def convolved(x, name, stride=1):
        weight = tensors[f"{name}.weight"]
        edges = (0, 1, 0, 1) if swish and stride == 2 else (weight.shape[2] // 2,) * 4
        return conv2d(pad(x, edges), weight, stride=stride)

    x = convolved(x, "conv1")
    for block in (f"layer{stage}.{number}" for stage in range(1, 5) for number in range(2)):
        activated, shrinks = normed(x, f"{block}.bn1"), f"{block}.shortcut.0.weight" in tensors
        x = convolved(x if raw else activated, f"{block}.shortcut.0", 2) if shrinks else x
        x = x + convolved(normed(convolved(activated, f"{block}.conv1", 1 + shrinks), f"{block}.bn2"), f"{block}.conv2")
    x = normed(x, "bn") if "bn.weight" in tensors else x
    return linear(avg_pool2d(x, 4).flatten(1), tensors["linear.weight"], tensors["linear.bias"])


def respelled(tensors, *pairs):
    for old, new in pairs:
        tensors = {name.replace(old, new): each for name, each in tensors.items()}
    return tensors


@pytest.mark.parametrize(
    ("file", "variant", "normalised"),
    [
        ("Rice2020Overfitting.pt", "", True),
        ("Wong2020Fast.pt", "-raw-bare", True),
        ("Andriushchenko2020Understanding.pt", "-raw-bare", False),
        ("mine.pt", "-bare", False),
        ("Rade2021Helper_R18_ddpm.pt", "-swish", True),
    ],
)
def test_each_preactresnet_computes_what_its_source_does(file, variant, normalised):
    own = network(f"preactresnet18{variant}", size=32, classes=10).backbone.state_dict()
    saved = tensors = respelled(own, *((f"stages.{n}", f"layer{n + 1}") for n in range(4)), ("fc.", "linear."))
    if variant == "-swish":
        inner = [(".conv", ".conv_2d_"), (".bn1", ".batchnorm_0"), (".bn2", ".batchnorm_1"), ("shortcut.0", "shortcut")]
        saved = respelled(
            own, ("stages.", "layer_"), *inner, ("conv1.", "conv_2d."), ("bn.", "batchnorm."), ("fc.", "logits.")
        )
    mean, std = (torch.tensor(each).view(3, 1, 1) for each in ((0.4914, 0.4822, 0.4465), (0.2471, 0.2435, 0.2616)))
    expected = preact_by_hand(
        tensors, (X - mean) / std if normalised else X, variant[:4] in ("-raw", "-swi"), variant == "-swish"
    )
    model = loaded(saved, "preactresnet18", file, classes=10, width=0.125)
    torch.testing.assert_close(model(X), expected, atol=1e-4, rtol=1e-4)


def test_a_robustbench_file_that_standardises_each_image_is_refused():
    with pytest.raises(InputError, match="standardises each image"):
        loaded(network("wrn-10-1", width=1).state_dict(), "wrn-10-1", "Ding2020MMA.pt")
