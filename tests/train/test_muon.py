import copy

import pytest
import torch
from torch.nn.functional import cosine_similarity, cross_entropy

from helpers import CPU, LABELS, learner
from robustc.data.batches import Images
from robustc.train.execution import Execution
from robustc.train.muon import orthogonalised


@pytest.mark.parametrize("shape", [(16, 72), (72, 16), (8, 8)])
def test_the_singular_vectors_stay_and_the_values_come_near_to_one_at_any_scale(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    matrix = left * torch.logspace(0, -1.3, min(shape)) @ right
    found = orthogonalised(torch.stack([matrix, 1e-6 * matrix, 0 * matrix]))
    values = left.T @ found[0] @ right.T
    torch.testing.assert_close(values, values.diag().diag(), atol=1e-3, rtol=0)
    assert 0.6 < values.diag().min() < values.diag().max() < 1.25
    torch.testing.assert_close(found[1], found[0], atol=1e-3, rtol=0)
    assert not found[2].any()


@pytest.mark.parametrize("tuned", [False, True])
def test_hidden_layers_step_as_under_torchs_muon_and_the_rest_as_under_sgd(tuned):
    train = {"optimizer": "muon", "lr": 0.1, "weight_decay": 0}
    made, _ = learner("natural", Execution(CPU, tuned), "mobilenetv2", torch.float64, train=train)
    start, x = copy.deepcopy(made.student), torch.rand(8, 3, 16, 16, dtype=torch.float64)
    cross_entropy(start(x), LABELS).backward()
    made.step(Images(x, LABELS, torch.arange(8)), *torch.zeros(2, dtype=torch.float64))
    by_muon = 0
    for (name, before), now in zip(start.named_parameters(), made.student.parameters(), strict=True):
        if before.dim() < 4 or before.shape[1] == 1:
            torch.testing.assert_close(now, before - 0.03 * before.grad, msg=name)
        elif by_muon < 4:
            by_muon += 1
            theirs = torch.zeros_like(before.flatten(1), dtype=torch.float32, requires_grad=True)
            theirs.grad = before.grad.flatten(1).float()
            torch.optim.Muon([theirs], lr=0.015, weight_decay=0).step()
            ours = (now - before).flatten().float()
            assert cosine_similarity(ours, theirs.flatten(), dim=0) > 0.9
            assert ours.norm().item() == pytest.approx(theirs.norm().item(), rel=0.25)
    assert by_muon == 4
