"""One attack and one update. Nothing here reads a value back from the device."""

import math
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from robustc.attacks.pgd import n_fgsm, pgd
from robustc.attacks.threat import Score, Threat, threat_for
from robustc.data.augment import mixup, relit
from robustc.data.batches import Images
from robustc.losses import logits_of
from robustc.methods.base import Batch, Loss, Method, Nets
from robustc.methods.registry import METHODS, method_class
from robustc.methods.regularisers import grad_align, igdm
from robustc.networks.classifier import Classifier, Net, Output, evaluating, resized
from robustc.norms import norm_of
from robustc.recipe.schema import Recipe, Train
from robustc.speed.capture import Graph
from robustc.speed.fold import FrozenCopy
from robustc.train.anchor import Anchor
from robustc.train.execution import Execution
from robustc.train.optim import Optimizer
from robustc.train.weight_attack import at_worst_weights

UNLABELLED = -1
_AWP_START = 0.05  # of the steps; its authors wait 10 epochs of 200


def _once(net: Net) -> Net:
    """`net`, run once for a tensor, unless the tensor is changed or other gradients are wanted of it."""
    outputs: dict[tuple[Tensor, int, bool, bool], Output] = {}

    def run(x: Tensor) -> Output:
        key = x, 0 if x.is_inference() else x._version, x.requires_grad, torch.is_grad_enabled()
        if key not in outputs:
            outputs[key] = net(x)
        return outputs[key]

    return run


class _WholeLoss(nn.Module):
    """All that learns, with the loss as its one forward pass, which is what DistributedDataParallel must wrap."""

    def __init__(
        self, student: Classifier, method: Method, nets: Nets, options: Train, threat: Threat, anchor: Anchor | None
    ) -> None:
        super().__init__()
        self.student, self.method, self.nets, self.options, self.threat = student, method, nets, options, threat
        self.anchor = anchor

    def forward(self, batch: Batch, x_adv: Tensor) -> Loss:
        o, nets, labels = self.options, self.nets, batch.y
        nets = nets._replace(student=_once(nets.student), teacher=_once(nets.teacher) if nets.teacher else None)
        if o.label_smoothing:
            labels = (1 - o.label_smoothing) * labels + o.label_smoothing / labels.shape[1]
        # First, since it must see the student's one pass over the attacked images.
        drift = self.anchor.distance(batch.x, x_adv, nets.student) if self.anchor else None
        loss = self.method.loss(batch._replace(y=labels), x_adv, nets)
        if drift is not None:
            loss.terms["anchor"] = o.anchor * drift
        if o.grad_align:
            loss.terms["grad_align"] = o.grad_align * grad_align(batch, self.threat, nets)
        if o.igdm:
            loss.terms["igdm"] = o.igdm * igdm(batch, x_adv, nets)
        return loss


class Learner:
    """The student and everything that changes as it learns."""

    def __init__(
        self,
        recipe: Recipe,
        student: Classifier,
        teacher: Classifier | None,
        labels: Tensor,
        execution: Execution,
        natural: Classifier | None = None,
        answers: Output | None = None,
    ) -> None:
        """`labels`, and any stored `answers` of the teacher's, have a row for each image."""
        self.recipe, self.execution = recipe, execution
        self.threat = threat_for(recipe.threat.norm, recipe.threat.eps)
        method = method_class(recipe.method.name)(recipe.method, student, teacher)
        self.student = execution.place(student).train()
        self.method = execution.place(method).to(student.mean.dtype).train()
        self.optimizer = Optimizer(student, self.method, recipe.train, execution)
        has_unlabelled, labels = UNLABELLED in labels, labels.to(execution.device)
        self._answers = answers and Output(*(part.to(student.mean) for part in answers))
        self._unlabelled = (labels == UNLABELLED)[:, None] if has_unlabelled else None
        self.memory = None
        if method.has_memory:
            self.memory = self._targets(
                labels.clamp_min(0), torch.arange(len(labels), device=labels.device), self._answers
            )
        self.graphs: dict[str, Graph] = {}  # replayed in place of the method of that name

        frozen = partial(FrozenCopy, dtype=execution.dtype, compiled=recipe.train.compile, one_size=True)
        self._frozen = frozen(student, passes=recipe.attack.steps or 1) if execution.tuned else None

        def fixed(model: Classifier) -> Net:
            model = execution.place(model).eval().requires_grad_(False)
            return execution.attackable(frozen(model) if execution.tuned else partial(execution.run, model))

        if answers and recipe.method.name in METHODS and not recipe.attacks_teacher:  # a plug-in might still ask
            teacher = None
        self._teacher, self._natural = (fixed(model) if model else None for model in (teacher, natural))
        # An average of pixels moves no further than they do, so the shrunken image can be attacked in their place.
        shrinks = student.spec.input_size < student.spec.image_size and norm_of(recipe.threat.norm).per_pixel
        self._shrinks_first = shrinks and teacher is None and recipe.method.name in METHODS
        live = self._nets(partial(execution.run, student))
        anchor = Anchor(student, execution) if recipe.train.anchor and student.spec.started_from else None
        self._own_loss = _WholeLoss(student, self.method, live, recipe.train, self.threat, anchor)
        self._loss: nn.Module = self._own_loss
        self._statistics = [
            buffer for name, buffer in self._loss.named_buffers() if name.endswith(("running_mean", "running_var"))
        ]
        if execution.group.size > 1:
            # Broadcasting would rewrite BatchNorm's buffers between a method's two passes; they are averaged instead.
            self._loss = DistributedDataParallel(self._loss, broadcast_buffers=False, find_unused_parameters=True)

    def step(self, images: Images, progress: Tensor, elapsed: Tensor | None = None) -> dict[str, Tensor]:
        """Returns each loss term's mean."""
        if (graph := self.graphs.get("step")) and graph.takes(*images, progress, elapsed):
            return graph(*images, progress, elapsed)
        totals: dict[str, Tensor] = {}
        parts, group = self.micro_batches(images), self.execution.group
        for part in parts:
            batch, x_adv = self.craft(part, progress, elapsed)
            with self._attacking_weights(batch, x_adv), self._exchanging_gradients(part is parts[-1]):
                loss = self._loss(batch, x_adv)
                terms = {name: term.mean() * (len(part.x) / len(images.x)) for name, term in loss.terms.items()}
                self.optimizer.scaler.scale(torch.stack(list(terms.values())).sum()).backward()
            totals = {name: term.detach() + totals.get(name, 0) for name, term in terms.items()}
            if self.memory is not None and loss.remember is not None:
                self.memory[group.gathered(part.rows)] = group.gathered(loss.remember)
        self.optimizer.update()
        group.average([*totals.values(), *self._statistics])
        return totals

    def micro_batches(self, images: Images) -> list[Images]:
        size = len(images.x)
        count = min(math.ceil(size / (self.recipe.train.micro_batch_size or size)), size // 2) or 1
        return [Images(*part) for part in zip(*(tensor.tensor_split(count) for tensor in images), strict=True)]

    def craft(self, images: Images, progress: Tensor, elapsed: Tensor | None) -> tuple[Batch, Tensor]:
        """The batch as methods see it, and its attacked pixels. Nothing that is learned changes."""
        if (graph := self.graphs.get("craft")) and graph.takes(*images, progress, elapsed):
            return graph(*images, progress, elapsed)
        x = resized(images.x, self.student.spec) if self._shrinks_first else images.x
        x = relit(x) if self.student.spec.levels else x
        blend = mixup(x, float(share)) if (share := self.recipe.data.mixup) else None
        x = (blend(x) if blend else x).contiguous(memory_format=self.execution.layout)
        wanted = self.recipe.method.uses_teacher and self.method.uses_clean_teacher
        teacher: Output | None
        if self._answers:
            teacher = Output(*(part[images.rows] for part in self._answers))
        else:
            teacher = self._teacher(x) if self._teacher and (wanted or self._unlabelled is not None) else None
        y = self._targets(images.labels, images.rows, teacher)
        if blend:
            y = blend(y)
            if teacher and self._answers:  # a live teacher has seen the blended image itself
                teacher = Output(blend(teacher.features), logits_of(blend(teacher.logits.softmax(1))))
        memory = None if self.memory is None else self.memory[images.rows]
        batch = Batch(x, y, progress, teacher if wanted else None, memory, elapsed)
        return batch, self.attack(batch) if self.recipe.method.uses_attack and self.threat.eps else x

    def attack(self, batch: Batch) -> Tensor:
        score = self.method.objective(batch, self._nets(self.attack_target()))
        if not self.recipe.attack.warmup:
            return self._climb(score, batch)
        assert batch.elapsed is not None
        # An attack with a share of the budget is one with all of it whose every change is shrunk by that share.
        shrunk = partial(batch.x.lerp, weight=(batch.elapsed / self.recipe.attack.warmup).clamp_max(1))
        return shrunk(self._climb(lambda x_adv: score(shrunk(x_adv)), batch))

    def _climb(self, score: Score, batch: Batch) -> Tensor:
        options, edit = self.recipe.attack, partial(self.method.before_attack_step, batch)
        if options.name == "n_fgsm":
            return n_fgsm(score, batch.x, self.threat, options.step_size, edit)
        return pgd(score, batch.x, self.threat, options.steps or 1, options.step_size, edit)

    def attack_target(self) -> Net:
        """The student as it is now, in eval mode."""
        if self._frozen is None:
            return self.execution.attackable(self._student_in_eval_mode)
        self._frozen.refresh()
        return self.execution.attackable(self._frozen)

    def _student_in_eval_mode(self, x: Tensor) -> Output:
        with evaluating(self.student):
            return self.execution.run(self.student, x)

    def _attacking_weights(self, batch: Batch, x_adv: Tensor) -> AbstractContextManager:
        if not self.recipe.train.awp:
            return nullcontext()
        assert batch.elapsed is not None

        def total() -> Tensor:
            terms = self._own_loss(batch, x_adv).terms.values()
            return self.optimizer.scaler.scale(torch.stack([term.mean() for term in terms]).sum())

        share = self.recipe.train.awp * (batch.elapsed >= _AWP_START).to(batch.x.dtype)
        return at_worst_weights(self.student, self._own_loss, total, share)

    def _exchanging_gradients(self, now: bool) -> AbstractContextManager:
        return self._loss.no_sync() if isinstance(self._loss, DistributedDataParallel) and not now else nullcontext()

    def _nets(self, student: Net) -> Nets:
        return Nets(student, self._teacher, self.execution.run, self._natural)

    def _targets(self, labels: Tensor, rows: Tensor, teacher: Output | None) -> Tensor:
        """Class probabilities: an image's label or, if it has none, the teacher's answer."""
        y = self.student.mean.new_zeros(len(labels), self.student.spec.class_count).scatter_(1, labels[:, None], 1.0)
        if self._unlabelled is None:
            return y
        return torch.where(self._unlabelled[rows], teacher.logits.softmax(1) if teacher else 1 / y.shape[1], y)

    def state(self) -> dict[str, dict[str, Tensor]]:
        return {
            "student": self.student.state_dict(),
            "method": self.method.state_dict(),
            "optimizer": self.optimizer.state(),
            "loss_scale": self.optimizer.scaler_state(),
            "memory": {} if self.memory is None else {"rows": self.memory},
        }

    def restore(self, state: dict[str, dict[str, Tensor]]) -> None:
        self.student.load_state_dict(state["student"])
        self.method.load_state_dict(state.get("method", {}))
        self.optimizer.restore(state.get("optimizer", {}))
        self.optimizer.restore_scaler(state.get("loss_scale", {}))
        # An extended run may have taken in more unlabelled images, and then remembers anew.
        if self.memory is not None and self.memory.shape == state["memory"]["rows"].shape:
            self.memory.copy_(state["memory"]["rows"])
