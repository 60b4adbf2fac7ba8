"""A PyTorch with no oneDNN, and a pretend Apple GPU. Only the last test needs a real one."""

import itertools
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import timm
import torch
from torch.nn.functional import conv2d
from torch.overrides import TorchFunctionMode

import robustc
from helpers import (
    CPU,
    TINY,
    assert_same_run,
    cli,
    cli_json,
    learner,
    refused,
    sets,
    stop_after,
    take_steps,
    write_scenes,
)
from pretend_gpu.apple import pretend_apple_gpu
from robustc import hardware
from robustc.speed.portable_conv import convolve
from robustc.train.execution import Execution

ONE_STEP = TINY | {"train.device": "mps", "train.max_steps": 1, "train.batch_size": 8, "evaluate.suite": "none"}
ONE_STEP |= {"student.arch": "resnet18", "method.name": "trades", "natural_twin": False, "data.val_size": 8}


@pytest.mark.parametrize("kernel", [1, 3, 5])
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("depthwise", [False, True])
def test_without_onednn_a_convolution_has_conv2ds_values_and_first_two_gradients(kernel, stride, depthwise):
    for size, padding in itertools.product([(1, 2), (6, 7)], {0, kernel // 2}):
        if min(size) + 2 * padding < kernel:
            continue
        shapes = (2, 3, *size), (3, 1 if depthwise else 3, kernel, kernel), (3,)
        given = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
        results = []
        for y in (convolve(*given, stride, padding, depthwise), conv2d(*given, stride, padding, 1, 1 + 2 * depthwise)):
            first = torch.autograd.grad(y.relu_().square().sum(), given, create_graph=True)
            results.append([y, first, torch.autograd.grad(first[0].square().sum(), given)])
        torch.testing.assert_close(*results)


class Kernels(TorchFunctionMode):
    shapes = ()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.shapes += (args[1].shape[1:3],) if function is conv2d else ()
        return function(*args, **(kwargs or {}))


def test_without_onednn_the_tuned_step_is_the_plain_one_and_runs_no_layer_by_channel(monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    plain, tuned = (learner("trades", Execution(CPU, it), "mobilenetv2", torch.float64)[0] for it in (False, True))
    expected = take_steps(plain, 1)
    with Kernels() as kernels:
        torch.testing.assert_close(take_steps(tuned, 1), expected)
    torch.testing.assert_close(tuned.student.state_dict(), plain.student.state_dict(), atol=1e-6, rtol=1e-5)
    assert kernels.shapes and not any(1 in shape for shape in kernels.shapes)


def test_apples_gpu_is_used_only_if_it_is_asked_for_and_works(monkeypatch):
    def full(*_):
        raise RuntimeError("MPS backend out of memory (MPS allocated: 0 bytes)")

    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    assert "finds no Apple GPU" in refused("distill", "quickstart", "--set", "train.device=MPS")
    with pretend_apple_gpu(conv2d=full):
        assert "does not work here (MPS backend out of memory)" in refused("bench", "train", "--device", "mps")
    with pretend_apple_gpu():
        assert hardware.pick_device().type != "mps"
        assert "only in fp32" in refused("distill", "quickstart_road", *sets(ONE_STEP | {"train.precision": "bf16"}))
        monkeypatch.setenv("WORLD_SIZE", "2")
        monkeypatch.setenv("LOCAL_RANK", "0")
        assert "without torchrun" in refused("distill", "quickstart_road", *sets(ONE_STEP))


def photos_on_mps():
    photos = write_scenes(Path("photos"), {"a": 8, "b": 8})
    safetensors.torch.save_file(timm.create_model("test_vit").state_dict(), "vit.safetensors")
    keys = {"data.source": photos, "data.image_size": 18, "data.crop": 0.5, "data.light": True, "data.mixup": 1}
    keys |= {"teacher.arch": "timm/test_vit", "teacher.weights": "vit.safetensors", "teacher.input_size": 32}
    keys |= {"student": "{arch: resnet18, width: 0.125}", "teacher.views": 4, "train.batch_size": 4}
    keys |= {"train.epochs": 1, "train.epoch_steps": 2, "train.device": "mps", "evaluate.suite": "none"}
    return ["distill", "photos", *sets(keys), "--resume", "--out"]


@pytest.mark.slow
def test_photos_trains_and_resumes_exactly_on_it(monkeypatch):
    words = photos_on_mps()
    with pretend_apple_gpu():
        cli_json(*words, "whole")
        with monkeypatch.context() as patch:
            stop_after(patch, 1)
            assert cli(*words, "broken").exit_code == 130
        assert "GPU (pretend), tuned path, fp32" in cli(*words, "broken").stderr
    assert_same_run("whole", "broken")


@pytest.mark.slow
def test_its_attacks_leave_what_the_cpus_do(train_once):
    run, asked = shutil.copytree(train_once("pgd_at"), "run"), {"attacks": ["pgd"], "limit": 16}
    with pretend_apple_gpu():
        found = robustc.evaluate(run, device="mps", **asked)
    expected = robustc.evaluate(run, device="cpu", **asked)
    assert found["clean"] == expected["clean"] > found["robust"] == pytest.approx(expected["robust"], abs=7)


def wrong_gradient(result, *_):
    if result.requires_grad:
        result.register_hook(lambda gradient: gradient.flip(-1))


def missing(*_):
    raise NotImplementedError("The operator 'aten::sign' is not currently implemented for the MPS device.")


@pytest.mark.parametrize(
    ("faults", "message"),
    [
        ({"conv2d": wrong_gradient}, "In a pass of resnet18, Apple's GPU gave another gradient"),
        ({"sign": lambda result, _: result.neg_()}, "gave another attack"),
        ({"batch_norm": wrong_gradient}, "In the first training step, Apple's GPU gave another gradient"),
        ({"_fused_sgd_": lambda _, weights, *__: weights[0].mul_(2)}, "gave another update"),
        ({"sign": missing}, "'aten::sign' is not currently implemented"),
    ],
)
def test_a_wrong_or_missing_kernel_stops_training_before_it_starts(faults, message):
    with pretend_apple_gpu(**faults):
        result = cli("distill", "quickstart_road", *sets(ONE_STEP), "--out", "run")
    assert result.exit_code == 1 and message in result.stderr and "Use the device cpu" in result.stderr, result.stderr
    assert not Path("run/checkpoint").exists()


@pytest.mark.skipif(hardware.mps_problem() is not None, reason="needs Apple's GPU")
def test_photos_trains_and_is_attacked_on_a_real_one():
    cli_json(*photos_on_mps(), "run")
    assert cli_json("evaluate", "run", "--device", "mps", "--suite", "full")["images"]
