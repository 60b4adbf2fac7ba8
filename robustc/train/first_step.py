"""The first step on Apple's GPU, checked against plain PyTorch on the CPU.

PyTorch's kernels for that GPU have given wrong gradients with no error, which only the result would show, hours later.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity
from torch.overrides import TorchFunctionMode

from robustc.data.batches import Images
from robustc.hardware import near, trusting_apples_gpu
from robustc.methods.base import Batch
from robustc.train.execution import Execution
from robustc.train.loop import Trainer

_MOST_IMAGES = 32
_RANDOM = {"rand", "rand_like", "randn", "randn_like", "randint", "randperm", "uniform_", "normal_", "bernoulli_"}
# On an untrained MobileNetV2, rounding alone leaves two attacks at a cosine of 0.67. It moves the gradient by 5%, and
# Adam's update by 19%.
_LEAST_COSINE, _LOSS_TOLERANCE, _GRADIENT_TOLERANCE, _UPDATE_TOLERANCE = 0.3, 0.01, 0.25, 0.6


class _Step(NamedTuple):
    changes: list[Tensor]  # that the attack made to each micro-batch
    terms: Tensor
    gradient: Tensor
    update: Tensor


def check_first_step(new_trainer: Callable[[Execution], Trainer], execution: Execution) -> None:
    """Each trainer must start from the same weights. It is used up."""
    expected = _first_step(new_trainer(Execution(torch.device("cpu"), tuned=False)), [])
    with trusting_apples_gpu("the first training step") as agrees:
        found = _first_step(new_trainer(execution), expected.changes)
        for ours, theirs in zip(expected.changes, found.changes, strict=True):
            agrees("attack", not ours.any() or cosine_similarity(ours.flatten(), theirs.flatten(), 0) >= _LEAST_COSINE)
        agrees("loss", near(expected.terms, found.terms, _LOSS_TOLERANCE))
        agrees("gradient", near(expected.gradient, found.gradient, _GRADIENT_TOLERANCE))
        agrees("update", near(expected.update, found.update, _UPDATE_TOLERANCE))


def _first_step(trainer: Trainer, given: list[Tensor]) -> _Step:
    """It learns from the `given` attacks, if any, so that its own does not blur the rest of the comparison."""
    learner, changes, gradients = trainer.learner, list[Tensor](), list[Tensor]()
    attack, weights = learner.attack, list(learner.optimizer.parameters.values())

    def noted_attack(batch: Batch) -> Tensor:
        changes.append((attack(batch) - batch.x).cpu())
        return batch.x + (given or changes)[len(changes) - 1].to(batch.x.device)

    def note_gradient(*_: Any) -> None:
        gradients.append(_flat([weight.grad for weight in weights if weight.grad is not None]))

    learner.attack = noted_attack  # type: ignore[method-assign]
    learner.optimizer.inner.register_step_pre_hook(note_gradient)
    before, halfway = _flat(weights), learner.student.mean.new_full((2,), 0.5)  # by then no warm-up hides anything
    with _SameRandomNumbers():
        terms = learner.step(Images(*(part[:_MOST_IMAGES] for part in trainer.batches[0])), *halfway)
    return _Step(changes, _flat(list(terms.values())), gradients[0], _flat(weights) - before)


def _flat(tensors: list[Any]) -> Tensor:
    return torch.cat([tensor.detach().cpu().flatten() for tensor in tensors])


class _SameRandomNumbers(TorchFunctionMode):
    """Each device has a generator of its own. Meanwhile all draw from the CPU's, and dropout drops nothing."""

    draws = 0

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if "dropout" in name:
            return args[0]
        result = function(*args, **kwargs)
        if name in _RANDOM:
            self.draws += 1
            torch.default_generator.manual_seed(self.draws)
            args = [each.cpu().contiguous() if isinstance(each, Tensor) else each for each in args]
            result.copy_(function(*args, **{key: value for key, value in kwargs.items() if key != "device"}))
        return result
