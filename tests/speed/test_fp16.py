"""fp16 with scaled gradients. A CPU's fp16 has the same range as a GPU's, so the same numbers underflow."""

from pathlib import Path

import pytest
import torch
from torch.nn.functional import cosine_similarity

from helpers import CPU, EVERY_OPTION, TINY, assert_same_run, learner, network, stop_after, take_steps
from robustc import distill
from robustc.attacks.threat import input_gradient
from robustc.networks.classifier import Output
from robustc.runs import Run
from robustc.speed.fold import FrozenCopy
from robustc.speed.fp16 import with_scaled_gradients
from robustc.train.checkpoint import load_checkpoint
from robustc.train.execution import Execution

FP16 = Execution(CPU, True, torch.float16)


def weights(made):
    return torch.cat([parameter.detach().flatten() for parameter in made.student.parameters()])


@pytest.mark.parametrize("tuned", [False, True])
def test_the_attack_gets_each_images_gradient_however_small(tuned):
    made, _ = learner("pgd_at", Execution(CPU, tuned, torch.float16))
    x, sizes = torch.rand(4, 3, 16, 16), torch.tensor([1e4, 1, 1e-9, 1e-20])

    def gradient(net):
        return input_gradient(lambda x: sizes * net(x).logits[:, 0], x).flatten(1) / sizes[:, None]

    exact, scaled = gradient(network().outputs), gradient(made.attack_target())
    assert not gradient(FrozenCopy(network(), torch.float16))[2:].any()
    assert cosine_similarity(scaled, exact).min() > 0.95
    torch.testing.assert_close(scaled.norm(dim=1), exact.norm(dim=1), rtol=0.1, atol=0)


def test_a_gradient_that_overflows_or_is_zero_stays_finite():
    def steep(x):
        logits = (x.half() * 1e4).flatten(1).float()
        return Output(logits, logits)

    x, sizes = torch.rand(2, 1, 2, 2), torch.tensor([1.0, 0.0])
    assert input_gradient(lambda x: sizes * with_scaled_gradients(steep, x).logits.sum(1), x).isfinite().all()


@pytest.mark.parametrize("clip", [None, 1e-7])
def test_a_small_loss_is_learned_as_in_fp32(clip):
    changes = []
    for execution in (Execution(CPU, True), FP16):
        made, _ = learner("natural", execution, train={"lr": 1e4, "weight_decay": 0, "clip_grad_norm": clip})
        made.method.loss = lambda *given, loss=made.method.loss: (whole := loss(*given))._replace(
            terms={"clean": 1e-6 * whole.terms["clean"]}
        )
        before = weights(made)
        take_steps(made, 1)
        changes.append(weights(made) - before)
    assert cosine_similarity(*changes, dim=0) > 0.95
    assert changes[1].norm() == pytest.approx(changes[0].norm().item(), rel=0.1)


@pytest.mark.parametrize(
    ("tuned", "train"),
    [(True, {}), (False, {"optimizer": "adamw", "lr": 1e-3}), (True, EVERY_OPTION), (True, {"optimizer": "muon"})],
)
def test_a_step_that_overflows_is_skipped_and_lowers_the_scale(tuned, train):
    made, _ = learner("trades", Execution(CPU, tuned, torch.float16), train=train)
    made.optimizer.scaler.update(2.0**40)
    before = weights(made)
    terms = take_steps(made, 1)
    assert torch.equal(weights(made), before) and made.optimizer.scaler.get_scale() == 2.0**39
    assert not any(tensor.any() for tensor in made.optimizer.state().values())
    assert all(tensor.isfinite().all() for tensor in [*terms.values(), *made.student.buffers()])
    made.optimizer.scaler.update(16.0)
    take_steps(made, 1)
    assert not torch.equal(weights(made), before) and weights(made).isfinite().all()


@pytest.mark.slow
def test_a_resumed_run_has_the_same_loss_scale_and_weights(monkeypatch, no_report):
    keys = TINY | {"train.precision": "fp16", "method.name": "pgd_at", "data.limit": 40, "data.val_size": 8}
    keys |= {"train.batch_size": 8, "train.epochs": 1}
    distill("quickstart_road", keys, "whole")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_after(patch, 2)
        distill("quickstart_road", keys, "broken")
    distill("quickstart_road", keys, "broken", resume=True)
    assert_same_run("whole", "broken")
    assert load_checkpoint(Run(Path("whole")))[0]["loss_scale"]["_growth_tracker"] > 2
