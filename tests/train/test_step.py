"""The tuned step against the plain one, and what a step must leave alone."""

import copy
from functools import partial

import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from helpers import CPU, EVERY_OPTION, LABELS, cli, cli_json, learner, take_steps
from robustc.attacks.pgd import pgd
from robustc.attacks.threat import threat_for
from robustc.bench import noise_trainer
from robustc.data.batches import Images
from robustc.methods.base import Batch, Loss
from robustc.methods.registry import METHODS
from robustc.recipe.load import check_keys
from robustc.recipe.schema import Train
from robustc.speed.ceiling import flops_per_image
from robustc.train.execution import Execution
from robustc.train.optim import rate_factor
from robustc.train.step import Learner


@pytest.mark.parametrize(
    ("method", "keys"),
    [
        *((method, {}) for method in METHODS),
        ("trades", {"arch": "mobilenetv2", "threat": {"norm": "l2"}}),
        ("pgd_at", {"arch": "wrn-10-2", "attack": {"name": "n_fgsm"}, "train": {"optimizer": "adamw", "lr": 1e-3}}),
        ("road", {"train": {"optimizer": "muon", "clip_grad_norm": 5}}),
    ],
)
def test_in_float64_the_tuned_path_learns_exactly_what_the_plain_one_does(method, keys):
    states = []
    for tuned in (False, True):
        made, _ = learner(method, Execution(CPU, tuned), dtype=torch.float64, **keys)
        before = copy.deepcopy(made.student.state_dict())
        take_steps(made)
        assert not any(
            torch.equal(before[name], weight) for name, weight in made.student.named_parameters() if weight.dim() > 1
        )
        states.append(made.state())
    torch.testing.assert_close(*states, rtol=1e-5, atol=1e-6)


def test_the_bf16_attack_reaches_the_plain_attacks_score():
    scores = []
    for execution in (Execution(CPU, False), Execution(CPU, True, torch.bfloat16)):
        made, _ = learner("pgd_at", execution, attack={"steps": 10})
        torch.manual_seed(0)
        x = torch.rand(8, 3, 16, 16)
        x_adv = made.attack(Batch(x, torch.eye(5)[LABELS], torch.tensor(0.0)))
        losses = [torch.nn.functional.cross_entropy(made.student.eval()(pixels), LABELS) for pixels in (x, x_adv)]
        assert x_adv.dtype == torch.float32
        scores.append((losses[1] - losses[0]).item())
    assert scores[1] > 0.9 * scores[0] > 0


@pytest.mark.parametrize("tuned", [False, True])
def test_an_attack_leaves_the_student_alone_and_nothing_changes_the_teacher(tuned):
    made, teacher = learner("ada_starship", Execution(CPU, tuned))
    student_before, teacher_before = copy.deepcopy((made.student.state_dict(), teacher.state_dict()))
    made.attack(Batch(torch.rand(8, 3, 16, 16), torch.eye(5)[LABELS], torch.tensor(0.0)))
    torch.testing.assert_close(made.student.state_dict(), student_before, rtol=0, atol=0)
    assert all(module.training for module in made.student.modules())
    assert all(parameter.grad is None for parameter in made.student.parameters())
    take_steps(made)
    torch.testing.assert_close(teacher.state_dict(), teacher_before, rtol=0, atol=0)
    assert not teacher.training


class HostReads(TorchDispatchMode):
    """Notes the operators that would make a GPU stop and report to the host."""

    def __init__(self, found):
        super().__init__()
        self.found = found

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        masked = "index" in operator.__name__ and any(getattr(i, "dtype", None) == torch.bool for i in args[1])
        if masked or operator.__name__.split(".")[0] in ("_local_scalar_dense", "nonzero", "masked_select", "equal"):
            self.found.append(operator.__name__)
        return operator(*args, **(kwargs or {}))


class HostCopies(TorchFunctionMode):
    """Notes the copies to the host. On a CPU they reach no operator."""

    def __init__(self, found):
        super().__init__()
        self.found = found

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function.__name__ in ("tolist", "cpu", "numpy", "__array__"):
            self.found.append(function.__name__)
        return function(*args, **(kwargs or {}))


def reads_of(made):
    found = []
    with HostReads(found), HostCopies(found):
        take_steps(made)
    return found


@pytest.mark.parametrize(("method", "train"), [*((method, {}) for method in METHODS), ("trades", EVERY_OPTION)])
def test_the_tuned_step_reads_nothing_back(method, train):
    assert reads_of(learner(method, Execution(CPU, True), train={"clip_grad_norm": 1} | train)[0]) == []


def test_nor_does_a_step_with_loss_scaling():
    assert reads_of(learner("trades", Execution(CPU, True, torch.float16), train=EVERY_OPTION)[0]) == []


@pytest.mark.parametrize("read", ["item", "tolist", "cpu", "numpy", "nonzero"])
def test_each_kind_of_read_would_be_noticed(read):
    made, _ = learner("natural", Execution(CPU, True))
    made.student.backbone.register_forward_pre_hook(lambda _, inputs: [getattr(inputs[0].sum(), read)(), None][1])
    assert reads_of(made)


@pytest.mark.parametrize("change", ["no_grad first", "no_grad second", "in place", "requires_grad"])
def test_a_method_that_runs_the_student_twice_on_a_tensor_gets_what_it_asks_for(change):
    def loss(b, x_adv, nets):
        x = b.x.clone()
        with torch.set_grad_enabled(change != "no_grad first"):
            first = nets.student(x).logits
            assert nets.student(x).logits is first
        if change == "in place":
            x.mul_(0.5)
        x.requires_grad_(change == "requires_grad")
        with torch.set_grad_enabled(change != "no_grad second"):
            second = nets.student(x).logits
        assert second.requires_grad == (change != "no_grad second")
        assert torch.equal(first, second) == (change != "in place")
        if x.requires_grad:
            assert torch.autograd.grad(second.sum(), x, retain_graph=True)[0].any()
        return Loss({"both": cross_entropy(first + second, LABELS)})

    made, _ = learner("natural", Execution(CPU, True))
    made.method.loss = loss
    take_steps(made, 1)


def test_road_remembers_by_image_and_trains_its_peer_at_its_own_rate():
    made, _ = learner("road", Execution(CPU, True), train={"lr": 0.01})
    assert [group["lr"] for group in made.optimizer.inner.param_groups] == pytest.approx([0.003, 0.03])
    made.step(Images(torch.rand(2, 3, 16, 16), LABELS[[6, 1]], torch.tensor([6, 1])), torch.tensor(0.0))
    assert (made.memory != torch.eye(5)[LABELS]).any(1).nonzero().flatten().tolist() == [1, 6]


@pytest.mark.parametrize(
    ("options", "factors"),
    [
        ({"warmup": 0.5}, [0.25, 0.75, 0.75, 0.25]),
        ({"schedule": "cosine"}, [0.9619, 0.6913, 0.3087, 0.0381]),
        ({"schedule": "step"}, [1, 1, 0.1, 0.01]),
    ],
)
def test_schedules(options, factors):
    assert [rate_factor(Train(**options), step, 4) for step in range(4)] == pytest.approx(factors, abs=1e-4)


def test_bf16_is_used_only_where_the_hardware_has_it(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": False})
    assert Execution.choose(Train(device="cpu")).label == "tuned path, fp32"
    assert Execution.choose(Train(device="cpu", tuned=False)).label == "plain path, fp32"


@pytest.mark.slow
def test_the_benchmark_reports_both_paths():
    words = ["--width", "0.125", "--image-size", "8", "--batch-size", "4", "--rounds", "1", "--method", "starship"]
    result = cli_json("bench", "train", *words)
    assert (result["batch_size"], result["attack_steps"], result["plain"]["precision"]) == (4, 10, "fp32")
    ratio = result["tuned"]["images_per_second"] / result["plain"]["images_per_second"]
    assert result["teacher"] == "resnet18" and result["tuned"]["peak_memory_bytes"] > 1e8
    assert result["speedup"] == pytest.approx(ratio, abs=0.01)


@pytest.mark.gpu
@pytest.mark.parametrize("method", METHODS)
def test_on_a_gpu_the_tuned_step_never_waits_for_the_host(method):
    made, _ = learner(method, Execution.choose(Train(device="cuda")))
    take_steps(made)
    images = Images(torch.rand(8, 3, 16, 16).cuda(), LABELS.cuda(), torch.arange(8).cuda())
    progress = torch.zeros((), device="cuda")
    torch.cuda.set_sync_debug_mode("error")
    try:
        made.optimizer.set_rate(0.1)
        terms = made.step(images, progress, progress)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(term.isfinite() for term in terms.values())


def test_the_steps_arithmetic_is_counted_as_its_passes():
    keys = {"data": {"source": "-", "image_size": 16}, "student": {"arch": "mobilenetv2", "width": 0.25}}
    trainer = noise_trainer(
        check_keys(keys | {"method": {"name": "pgd_at"}, "train": {"batch_size": 2, "tuned": False}})
    )
    # Ten passes there and back, then one that also finds the weights' gradients.
    flops = flops_per_image(trainer.take_step)
    assert flops == pytest.approx(2 * trainer.learner.student.macs() * (10 * 2 + 3), rel=0.01)


def test_without_a_compiler_training_goes_on_uncompiled(monkeypatch, capsys):
    def no_compiler(*_):
        raise OSError("no C++ compiler found")

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=no_compiler))
    states = []
    for compiled in (True, False):
        made, _ = learner("pgd_at", Execution(CPU, True), train={"compile": compiled})
        take_steps(made)
        states.append(made.state())
    assert "runs uncompiled" in capsys.readouterr().err
    torch.testing.assert_close(*states)


@pytest.mark.slow
def test_a_compiled_attack_copy_follows_the_student(monkeypatch):
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
    states = []
    for compiled in (True, False):
        made, _ = learner("pgd_at", Execution(CPU, True), dtype=torch.float64, train={"compile": compiled})
        assert bool(made._frozen._compiled) == compiled
        take_steps(made)
        states.append(made.state())
    torch.testing.assert_close(*states)


def test_running_out_of_gpu_memory_names_a_size_to_try(monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(Learner, "step", full)
    result = cli("distill", "quickstart", "--set", "teacher.set.seed=91")
    assert result.exit_code == 1 and "--set teacher.set.train.micro_batch_size=32" in result.stderr


@pytest.mark.parametrize(("elapsed", "share"), [(0.0, 0), (0.1, 0.25), (0.4, 1), (0.9, 1)])
def test_the_budget_rises_during_the_attacks_warm_up(elapsed, share):
    made, _ = learner("pgd_at", Execution(CPU, True), attack={"steps": 3, "warmup": 0.4})
    x, eps = 0.2 + torch.rand(8, 3, 16, 16) / 2, share * made.threat.eps
    torch.manual_seed(0)
    x_adv = made.attack(Batch(x, torch.eye(5)[LABELS], torch.tensor(0.0), elapsed=torch.tensor(elapsed)))
    torch.manual_seed(0)
    net = made.attack_target()
    direct = pgd(lambda z: cross_entropy(net(z).logits, LABELS, reduction="none"), x, threat_for("linf", eps), 3)
    assert (x_adv - x).abs().max() == pytest.approx(eps, abs=1e-6)
    assert ((x_adv - direct).abs() < 1e-6).float().mean() > 0.98
