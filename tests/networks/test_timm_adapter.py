import pytest
import torch
from torch import nn

from helpers import CPU, network
from robustc.methods.registry import method_class
from robustc.recipe.method_options import RoadOptions
from robustc.recipe.schema import Train
from robustc.speed.fold import FrozenCopy
from robustc.train.execution import Execution
from robustc.train.optim import Optimizer


@pytest.mark.parametrize(
    ("name", "shape", "once"),
    [
        ("test_vit", {"patch_size": 8}, True),
        ("test_convnext", {}, True),
        ("mobilenetv4_conv_small_035", {}, True),  # it has a BatchNorm in its head
        ("deit_tiny_distilled_patch16_224", {"patch_size": 16}, False),
    ],
)
def test_the_outputs_are_timms_own_and_the_head_runs_once(name, shape, once):
    backbone, x = network(f"timm/{name}", size=32, **shape).backbone, torch.rand(4, 3, 32, 32)
    model, calls = backbone.model, []
    for head in backbone.heads():
        nn.init.normal_(head.weight)
    expected = model.forward_head(model.forward_features(x), pre_logits=True), model(x)
    model.forward_head = lambda *given, real=model.forward_head, **named: calls.append(1) or real(*given, **named)
    torch.testing.assert_close(tuple(backbone(x)), expected, rtol=0, atol=0)
    assert len(calls) == (1 if once else 2)


def test_a_levit_and_its_frozen_copy_follow_its_attention_biases():
    model, x = network("timm/levit_128s", size=64, input_size=64), torch.rand(2, 3, 64, 64)
    frozen, before = FrozenCopy(model), model(x)
    frozen(x)
    changed = {name: 3 * torch.randn_like(part) for name, part in model.state_dict().items() if "biases" in name}
    model.load_state_dict(changed, strict=False)
    frozen.refresh()
    after = model.eval()(x)
    assert not torch.allclose(after, before, atol=1e-3)
    torch.testing.assert_close(frozen(x).logits, after, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("name", "shape", "exempt"),
    [
        ("test_vit", {"patch_size": 8}, {"pos_embed", "cls_token"}),
        ("levit_128s", {"input_size": 64}, {"attention_biases"}),
    ],
)
def test_adamw_spares_what_timm_exempts_from_decay(name, shape, exempt):
    student = network(f"timm/{name}", size=64, **shape)
    method = method_class("road")(RoadOptions(name="road"), student, None)
    optimizer = Optimizer(student, method, Train(optimizer="adamw"), Execution(CPU, True))
    spared = {
        id(each) for group in optimizer.inner.param_groups if not group["weight_decay"] for each in group["params"]
    }
    for owner in ("student.", "method."):
        matrices = {key: each for key, each in optimizer.parameters.items() if key.startswith(owner) and each.dim() > 1}
        assert {key.rpartition(".")[2] for key, each in matrices.items() if id(each) in spared} == exempt
