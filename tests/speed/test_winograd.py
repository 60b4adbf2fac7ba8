"""Winograd's convolution against torch's own, whatever the CPU."""

import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.functional import conv2d

from helpers import CPU, learner, take_steps
from robustc.speed import winograd
from robustc.speed.fixed_conv import fix_convolutions
from robustc.train.execution import Execution


@pytest.fixture
def calls(monkeypatch):
    """As on a CPU with AVX2. Holds the batch size of each convolution that went Winograd's way."""
    sizes, convolve = [], winograd.convolve
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    monkeypatch.setattr(
        winograd, "convolve", lambda x, *rest, **keys: sizes.append(len(x)) or convolve(x, *rest, **keys)
    )
    return sizes


@given(st.sampled_from([1, 3, 70]), *(st.integers(1, most) for most in (11, 11, 5, 5)))
def test_the_result_and_its_first_and_second_gradients_are_torchs(count, height, width, inputs, outputs):
    torch.manual_seed(0)
    shapes = (count, inputs, height, width), (outputs, inputs, 3, 3), (outputs,)
    x, weight, bias = given = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]

    def results(y):
        first = torch.autograd.grad(y.relu_().square().sum(), given, create_graph=True)
        return y, *first, *torch.autograd.grad(first[0].square().sum(), given)

    ours = winograd.convolve(x, winograd.transformed(weight), bias)
    torch.testing.assert_close(results(ours), results(conv2d(x, weight, bias, padding=1)))


@pytest.mark.parametrize(("count", "used"), [(2, False), (9, True)])
def test_in_fp32_a_frozen_or_learning_layer_is_right_to_four_digits(calls, count, used):
    torch.manual_seed(0)
    theirs, x = nn.Sequential(nn.Conv2d(64, 80, 3, padding=1)), torch.randn(count, 64, 7, 8, requires_grad=True)
    learning, frozen = copy.deepcopy(theirs), copy.deepcopy(theirs)
    winograd.use_winograd(learning)
    fix_convolutions(frozen)
    upstream = torch.randn_like(theirs(x))

    def results(model):
        return (y := model(x)), *torch.autograd.grad(y, [x, *model.parameters()], upstream)

    for model in (learning, frozen):
        for found, expected in zip(results(model), results(theirs), strict=False):
            assert (found - expected).abs().max() < 1e-4 * expected.abs().max()
    assert calls == [count] * 3 * used


@pytest.mark.parametrize("steps", [1, 5])
def test_the_attack_reaches_the_same_loss_and_the_same_weights_are_learned(calls, monkeypatch, steps):
    monkeypatch.setattr(winograd, "_FEWEST_CHANNELS", 8)
    found = []
    for tuned in (False, True):
        made, _ = learner("trades", Execution(CPU, tuned), dtype=torch.float64, attack={"steps": steps})
        found.append((take_steps(made), made.state()))
        assert bool(calls) == tuned
    torch.testing.assert_close(*found, rtol=1e-5, atol=1e-6)
