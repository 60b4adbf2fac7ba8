"""An ONNX file that takes one image at a time is run on many at once, unless that would change its answers."""

import pytest
import torch
from torch import nn

from robustc.networks.onnx_graph import TorchGraph
from robustc.open_model import open_model


class OneAtATime(nn.Module):
    def __init__(self, first):
        super().__init__()
        self.first, self.conv, self.fc = first, nn.Conv2d(3, 4, 3), nn.Linear(144, 5)

    def forward(self, x):
        return self.fc(self.conv(self.first(x)).relu().reshape(1, 144))


FIRST_STEPS = {
    "nothing": (lambda x: x, [6]),
    "a step over the whole batch": (lambda x: x / x.amax((0, 1, 2, 3), keepdim=True), [1] * 6),
    "a shape that hides the batch": (lambda x: x.reshape(3, 8, 8).flip(0).reshape(1, 3, 8, 8), [1] * 6),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FIRST_STEPS)
def test_a_fixed_batch_is_widened_only_where_the_answers_stay(name, monkeypatch):
    first, expected = FIRST_STEPS[name]
    module, x = OneAtATime(first).eval(), torch.rand(6, 3, 8, 8) * torch.linspace(0.2, 1, 6).view(-1, 1, 1, 1)
    torch.onnx.export(module, (x[:1],), "one.onnx", dynamo=False)
    model, sizes, run = open_model("one.onnx", device="cpu"), [], TorchGraph.__call__
    monkeypatch.setattr(TorchGraph, "__call__", lambda graph, part: sizes.append(len(part)) or run(graph, part))
    for logits in (model.logits, model.gradients):
        torch.testing.assert_close(logits(x), torch.cat([module(each[None]) for each in x]).detach())
    assert sizes == expected
