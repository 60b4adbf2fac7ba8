"""A whole run's tensors on a GPU, from the batches to the report. It is too brief to learn."""

import numpy as np
import pytest
import torch

import robustc
from helpers import TINY, learner, network, stop_after
from robustc.data.batches import as_pixels
from robustc.data.listing import Split
from robustc.networks.classifier import evaluating
from robustc.speed.fold import FrozenCopy
from robustc.train.execution import Execution
from robustc.train.validation import validate

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(
    ("keys", "norm"),
    [
        ({"train.average": "swa", "data.balance": True, "data.shift": 0.1}, "linf"),
        ({"train.precision": "fp16", "train.optimizer": "adamw", "train.lr": 1e-3, "data.crop": 0.5}, "l2"),
    ],
    ids=["fp32", "fp16"],
)
def test_a_run_on_the_last_gpu_is_stopped_resumed_and_attacked(keys, norm, monkeypatch, capsys):
    device = f"cuda:{torch.cuda.device_count() - 1}"
    brief = {"train.max_steps": 3, "train.batch_size": 8, "student.arch": "wrn-10-1", "evaluate.limit": 2}
    keys = TINY | brief | keys | {"train.device": device}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_after(patch, 2)
        robustc.distill("quickstart_road", keys)
    run = robustc.distill("quickstart_road", keys, resume=True)["run"]
    assert "without a CUDA graph" not in capsys.readouterr().err
    torch.cuda.set_device(0)
    attacks = ["fgsm", "cw-2", "mim-2", "apgd-ce-3", "apgd-t-3x1", "fab-t-2x1", "square-5"]
    report = robustc.evaluate(run, attacks=attacks, norm=norm, eps=1e-4, limit=40, device=device)
    assert report["device"] == torch.cuda.get_device_name(device)
    assert all(attack["attacked"] for attack in report["attack_details"])


def test_only_a_copy_for_one_size_of_batch_runs_depthwise_layers_channels_last():
    model, layouts = network("mobilenetv2", width=0.125).to("cuda").eval(), []
    for one_size in (False, True):
        frozen = FrozenCopy(model, one_size=one_size)
        depthwise = next(each for each in frozen.model.modules() if getattr(each, "groups", 1) > 1)
        depthwise.register_forward_pre_hook(lambda _, inputs: layouts.append(inputs[0].is_contiguous()))
        frozen(model.blank_images().contiguous(memory_format=torch.channels_last))
    assert layouts == [True, False]


def test_images_that_fill_a_short_validation_batch_are_not_counted():
    made, _ = learner("pgd_at", Execution(torch.device("cuda", 0), True), train={"batch_size": 4})
    pixels = np.random.default_rng(0).integers(256, size=(5, 16, 16, 3), dtype=np.uint8)
    with evaluating(made.student):
        labels = made.student(as_pixels(torch.from_numpy(pixels).to("cuda"))).argmax(1).cpu().numpy()
    assert validate(made, Split(pixels, labels))["val_clean"] == 100
