"""The quick copies compute what the plain network computes."""

import copy

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.functional import conv2d, cosine_similarity

from helpers import network
from robustc.attacks.threat import input_gradient
from robustc.models.model import quick_logits
from robustc.networks.classifier import Classifier, PooledHead
from robustc.speed.fixed_conv import FixedConv2d, fix_convolutions
from robustc.speed.fold import FrozenCopy
from robustc.speed.strided_depthwise import speed_up_strided_depthwise


def norms_in(model):
    return sum(isinstance(module, nn.BatchNorm2d) for module in model.modules())


def assert_same_function(copy, model):
    x = torch.rand(3, 3, model.spec.image_size, model.spec.image_size, dtype=torch.float64)
    torch.testing.assert_close(copy(x), model(x), rtol=1e-8, atol=1e-10)
    ours, theirs = (input_gradient(lambda x, net=net: net(x).square().sum(1), x) for net in (copy, model))
    torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize(
    ("arch", "norms_left"),
    [
        ("resnet18", 0),
        ("mobilenetv2", 0),
        ("wrn-16-2", 6),  # those that follow a sum
        ("timm/test_efficientnet", 0),  # BatchNormAct2d
        ("timm/tf_mobilenetv3_small_075", 0),  # Conv2dSame
        ("timm/test_nfnet", 0),  # convolutions that standardise their weights
        ("timm/test_convnext", 0),
        ("timm/edgenext_xx_small", 0),  # reads a convolution's weight from outside
    ],
)
def test_a_frozen_copy_equals_its_source_and_follows_it(arch, norms_left):
    model = network(arch, size=32).double()
    frozen = FrozenCopy(model)
    assert norms_in(frozen.model) == norms_left
    addresses = [parameter.data_ptr() for parameter in frozen.model.parameters()]
    for tensor in model.state_dict().values():
        if tensor.is_floating_point():
            tensor.mul_(1 + 0.05 * torch.rand_like(tensor))
    frozen.refresh()
    assert_same_function(lambda x: frozen(x).logits, model)
    assert_same_function(quick_logits(model), model)
    assert addresses == [parameter.data_ptr() for parameter in frozen.model.parameters()]


class Awkward(nn.Module):
    """Only the last of its four BatchNorms may be folded."""

    def __init__(self):
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(3, 3, 3, padding=1) for _ in range(4))
        self.norms = nn.ModuleList(nn.BatchNorm2d(3) for _ in range(4))
        self.head = PooledHead(3, 5)

    def forward(self, x):
        x = self.norms[0](self.convs[0](x).relu_())
        shared = self.convs[1](x)
        x = self.norms[1](shared) + shared
        x = self.norms[2](self.convs[2](self.convs[2](x)))
        return self.head(self.norms[3](self.convs[3](x)))


def test_only_safe_pairs_are_folded():
    model = Classifier(Awkward(), network().spec).double()
    model(torch.rand(4, 3, 16, 16, dtype=torch.float64))
    frozen = FrozenCopy(model.eval())
    assert norms_in(frozen.model) == 3
    assert_same_function(lambda x: frozen(x).logits, model)


def test_in_bf16_the_gradient_keeps_its_direction_and_the_outputs_are_fp32():
    model, x = network(), torch.rand(8, 3, 16, 16)
    frozen = FrozenCopy(model, torch.bfloat16)
    assert frozen.model.backbone.conv1(x).dtype == torch.bfloat16
    assert frozen(x).logits.dtype == torch.float32
    low, exact = input_gradient(lambda x: frozen(x).logits[:, 0], x), input_gradient(lambda x: model(x)[:, 0], x)
    assert cosine_similarity(low.flatten(1), exact.flatten(1)).mean() > 0.85


@settings(max_examples=200)
@given(
    *(st.integers(1, most) for most in (7, 4, 11, 11)),
    st.integers(0, 3),
    st.sampled_from([1, 3, 40]),
    st.sampled_from([4, 16]),
)
def test_a_fixed_convolution_is_the_same_convolution(kernel, stride, height, width, padding, inputs, outputs):
    assume(min(height, width) + 2 * padding >= kernel)
    torch.manual_seed(0)
    weight, bias = torch.randn(outputs, inputs, kernel, kernel).double(), torch.randn(outputs).double()
    x = torch.randn(2, inputs, height, width).double().requires_grad_()
    ours, theirs = (
        FixedConv2d(weight, bias, stride, padding)(x).relu_(),
        conv2d(x, weight, bias, stride, padding).relu_(),
    )
    torch.testing.assert_close(ours, theirs)
    upstream = torch.randn_like(theirs)
    torch.testing.assert_close(torch.autograd.grad(ours, x, upstream), torch.autograd.grad(theirs, x, upstream))


@settings(max_examples=60)
@given(
    *(st.integers(1, most) for most in (5, 3, 9, 9)), st.integers(0, 2), st.sampled_from([torch.float32, torch.float64])
)
def test_depthwise_layers_frozen_or_learning_give_torchs_gradients(kernel, stride, height, width, padding, dtype):
    assume(min(height, width) + 2 * padding >= kernel > padding)
    torch.manual_seed(0)
    theirs = nn.Sequential(nn.Conv2d(6, 6, kernel, stride, padding, groups=6), nn.ReLU6()).to(dtype)
    learning, fixed = copy.deepcopy(theirs), copy.deepcopy(theirs)
    speed_up_strided_depthwise(learning)
    assert len(fix_convolutions(fixed)) == 1 and (stride == 1 or type(learning[0]) is not nn.Conv2d)
    x = (9 * torch.randn(2, 6, height, width, dtype=dtype)).requires_grad_()
    upstream = torch.randn_like(theirs(x))

    def results(model):
        return model(x), *torch.autograd.grad(model(x), [x, *model.parameters()], upstream)

    torch.testing.assert_close(results(learning), results(theirs), atol=1e-3, rtol=1e-4)
    torch.testing.assert_close(results(fixed), results(theirs)[:2], atol=1e-4, rtol=1e-4)
