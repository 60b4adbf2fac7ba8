"""The step as a CUDA graph. With no GPU, run these with --pretend-gpu."""

import gc
import weakref

import pytest
import torch

import robustc
from helpers import EVERY_OPTION, TINY, network
from robustc.data.batches import Images
from robustc.hardware import reseed
from robustc.methods.registry import METHODS
from robustc.methods.road import Road
from robustc.recipe.load import check_keys
from robustc.speed.capture import record_cuda_graph
from robustc.train.captured_step import capture
from robustc.train.execution import Execution
from robustc.train.loop import Trainer
from robustc.train.step import Learner

pytestmark = pytest.mark.gpu

CUDA = torch.device("cuda", 0)
LABELS = torch.arange(32) % 5


@pytest.fixture
def assert_same_learning(request):
    """A real GPU adds in no fixed order, and the attack magnifies that."""

    def check(first, second):
        first, second = trained(first), trained(second)
        if request.config.option.pretend_gpu:
            torch.testing.assert_close(first, second)
        else:
            torch.testing.assert_close(first["student"], second["student"], atol=5e-3, rtol=5e-2)

    return check


def learner(method, device=CUDA, dtype=None, attack=None, **train):
    keys = {"data": {"source": "-"}, "student": {"arch": "wrn-10-1"}, "method": {"name": method}}
    recipe = check_keys(keys | {"attack": attack or {"steps": 2}, "train": {"lr": 1e-3} | train})
    teacher = network("wrn-10-1", width=0.5, seed=1) if recipe.method.uses_teacher or recipe.train.igdm else None
    natural = network("wrn-10-1", seed=2) if recipe.method.uses_natural_model else None
    student = network("timm/test_vit", patch_size=4) if method == "at_prm" else network("wrn-10-1")
    student.spec = student.spec.model_copy(update={"started_from": "some hash" if recipe.train.anchor else None})
    return Learner(recipe, student, teacher, LABELS, Execution(device, True, dtype), natural)


def batch(number, device):
    rows = torch.arange(8) + 8 * number
    x = torch.rand(8, 3, 16, 16, generator=torch.Generator().manual_seed(number))
    return Images(*(part.to(device) for part in (x, LABELS[rows], rows)))


def captured(made, record=record_cuda_graph):
    return capture(made, [batch(number, made.execution.device) for number in (0, 1)], record)


def trained(made):
    device = made.execution.device
    for step in range(3):
        reseed(device, step)
        made.optimizer.set_rate(step + 1)
        made.step(batch(step + 1, device), *torch.full((2,), 0.1 * step, device=device))
    return made.state()


@pytest.mark.parametrize(
    ("method", "train"),
    [
        *(pytest.param(method, {}, id=method) for method in METHODS),
        pytest.param("trades", EVERY_OPTION | {"clip_grad_norm": 5, "micro_batch_size": 4}, id="every option"),
        pytest.param("starship", {"anchor": 0.3}, id="anchor"),
        pytest.param("road", {"optimizer": "adamw", "lr": 1e-4}, id="adamw"),
        pytest.param("pgd_at", {"optimizer": "muon"}, id="muon"),
        pytest.param("pgd_at", {"attack": {"name": "n_fgsm", "warmup": 0.15}}, id="rising budget"),
        pytest.param("starship", {"dtype": torch.bfloat16}, id="bf16"),
        pytest.param("ada_starship", {"dtype": torch.float16, "clip_grad_norm": 5}, id="fp16"),
        pytest.param("pgd_at", {"dtype": torch.float16, "optimizer": "adamw", "lr": 1e-4}, id="fp16 adamw"),
    ],
)
def test_a_replayed_step_learns_what_the_ordinary_one_does(method, train, assert_same_learning):
    made = learner(method, **train)
    assert captured(made) and list(made.graphs) == ["step"]
    assert_same_learning(made, learner(method, **train))


def test_a_step_is_captured_on_a_gpu_that_is_not_the_current_one(assert_same_learning):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    made, ordinary = (learner("pgd_at", torch.device("cuda", 1)) for _ in range(2))
    assert captured(made) and torch.cuda.current_device() == 0
    assert_same_learning(made, ordinary)


def test_after_a_failed_capture_training_goes_on_as_if_none_was_tried(monkeypatch, capsys, assert_same_learning):
    loss, stream = Road.loss, torch.cuda.current_stream()
    monkeypatch.setattr(Road, "loss", lambda self, b, *rest: [b.progress.item(), loss(self, b, *rest)][1])
    made = learner("road")
    assert not captured(made)
    assert "not permitted" in capsys.readouterr().err and torch.cuda.current_stream() == stream
    assert_same_learning(made, learner("road"))


def test_a_graph_that_does_nothing_is_noticed_and_leaves_no_trace(capsys, assert_same_learning):
    made = learner("road")
    assert not captured(made, lambda work, _: (list, work()))
    assert "other results when captured. It will run without a CUDA graph" in capsys.readouterr().err
    assert_same_learning(made, learner("road"))


def test_a_number_frozen_at_capture_is_noticed():
    made = learner("road")
    made.optimizer.set_rate = lambda factor: made.optimizer.inner.param_groups[0].update(lr=factor)
    assert not captured(made)


def test_a_trained_teachers_learner_is_freed_without_the_garbage_collector(monkeypatch):
    watched, alive, speed_up = [], [], Trainer.speed_up

    def watching(trainer, **how):
        alive.append(sum(reference() is not None for reference in watched))
        speed_up(trainer, **how)
        made = trainer.learner
        tensors = *made.student.parameters(), *made._frozen.model.parameters(), *made.optimizer.state().values()
        watched.extend(map(weakref.ref, (made, made.graphs["step"], *tensors)))

    monkeypatch.setattr(Trainer, "speed_up", watching)
    brief = {"train.max_steps": 2, "train.batch_size": 8, "attack.steps": 1, "student.arch": "wrn-10-1"}
    keys = TINY | brief | {f"teacher.set.{key}": value for key, value in brief.items()}
    gc.disable()
    try:
        robustc.distill("quickstart", keys | {"train.device": "cuda", "natural_twin": False, "evaluate.limit": 2})
        alive.append(sum(reference() is not None for reference in watched))
    finally:
        gc.enable()
    assert alive == [0, 0, 0]
