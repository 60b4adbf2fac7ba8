"""The step as one CUDA graph, used only after it has been seen to learn what the ordinary step learns."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from robustc.console import warn
from robustc.data.batches import Images
from robustc.errors import first_line
from robustc.hardware import reseed
from robustc.speed.capture import Graph, Recorder, record_cuda_graph
from robustc.train.step import Learner

_TRIAL_RATES = (0.05, 0.2)  # they differ, as the batches do, so that a value frozen at capture shows
_TRIAL_LOSS_SCALE = 64.0  # low, since a step that is skipped for overflow would show nothing
# cuDNN adds in no fixed order, and the sign of a gradient magnifies that.
_LOSS_TOLERANCE, _LEAST_COSINE, _LENGTH_TOLERANCE = 0.05, 0.8, 0.15


def capture(learner: Learner, batches: list[Images], record: Recorder = record_cuda_graph, check: bool = True) -> bool:
    """Leaves the learner's state as it was. `batches` are two different ones, to `check` it on."""
    group, start = learner.execution.group, _Snapshot(learner)
    # DistributedDataParallel does its own work in the backward pass, so a group captures only the attack.
    name, example = ("step", batches[0]) if group.size == 1 else ("craft", learner.micro_batches(batches[0])[0])
    expected, problem = _trials(learner, batches, start) if check else [], None

    def work(x: Tensor, labels: Tensor, rows: Tensor, progress: Tensor, elapsed: Tensor) -> Any:
        return getattr(learner, name)(Images(x, labels, rows), progress, elapsed)

    try:
        learner.optimizer.set_rate(0)
        learner.graphs[name] = Graph(work, [*example, *learner.student.mean.new_zeros(2)], record)
    except RuntimeError as error:
        # CUDA's last word is only that the capture failed "due to a previous error".
        problem = f"could not be captured ({first_line(error.__context__ or error)})"
    if group.any_rank(problem is not None)[0]:
        problem = problem or "could not be captured on another GPU"
    elif check and group.any_rank(not all(map(_agree, expected, _trials(learner, batches, start))))[0]:
        problem = "gave other results when captured"
    start.restore()
    if problem:
        learner.graphs.clear()
        warn(f"The training step {problem}. It will run without a CUDA graph, which is slower but right.")
    return problem is None


class _Snapshot:
    """Puts values back in place, since a graph holds on to addresses."""

    def __init__(self, learner: Learner) -> None:
        self._learner = learner
        self._saved = {key: tensor.clone() for key, tensor in self._tensors().items()}
        self._loss_scale = learner.optimizer.scaler_state()

    def _tensors(self) -> dict[tuple[str, str], Tensor]:
        return {(group, name): part for group, parts in self._learner.state().items() for name, part in parts.items()}

    @torch.no_grad()
    def restore(self) -> None:
        for key, tensor in self._tensors().items():
            if key in self._saved:
                tensor.copy_(self._saved[key])
            else:  # optimiser state made since, for which zero is a fresh start
                tensor.zero_()
        self._learner.optimizer.restore_scaler(self._loss_scale)
        self._learner.optimizer.inner.zero_grad()


def _trials(learner: Learner, batches: list[Images], start: _Snapshot) -> list[tuple[Tensor, Tensor]]:
    """For each batch, from the same start: the loss terms, and the change in the weights."""

    def weights() -> Tensor:
        return torch.cat([parameter.detach().flatten() for parameter in learner.optimizer.parameters.values()])

    results = []
    for number, (images, rate) in enumerate(zip(batches, _TRIAL_RATES, strict=True)):
        start.restore()
        reseed(learner.execution.device, number)
        learner.optimizer.set_rate(rate)
        learner.optimizer.scaler.update(_TRIAL_LOSS_SCALE)
        before, terms = weights(), learner.step(images, *learner.student.mean.new_full((2,), 0.1 + 0.8 * number))
        results.append((torch.stack(list(terms.values())), weights() - before))
    return results


def _agree(expected: tuple[Tensor, Tensor], found: tuple[Tensor, Tensor]) -> bool:
    (terms, change), (found_terms, found_change) = expected, found
    return bool(
        (terms - found_terms).abs().sum() <= _LOSS_TOLERANCE * terms.abs().sum()
        and cosine_similarity(change, found_change, dim=0, eps=1e-30) >= _LEAST_COSINE
        and (found_change.norm() - change.norm()).abs() <= _LENGTH_TOLERANCE * change.norm()
    )
