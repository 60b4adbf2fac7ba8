"""The only training loop: steps, validation, metrics and checkpoints."""

import json
import math
import time
from collections.abc import Iterator

import torch
from torch import Tensor

from robustc.console import duration, progress, say, warn
from robustc.data.batches import Images, TrainingBatches
from robustc.data.dataset import Dataset
from robustc.errors import RobustcError
from robustc.files import write_text
from robustc.hardware import reseed, wait_for
from robustc.networks.store import snapshot
from robustc.runs import Run
from robustc.train import board
from robustc.train.average import WeightAverage
from robustc.train.captured_step import capture
from robustc.train.checkpoint import Counters, load_checkpoint, save_checkpoint
from robustc.train.interrupts import deferred_interrupts
from robustc.train.optim import rate_factor
from robustc.train.step import Learner
from robustc.train.validation import PGD_STEPS, merit, overfitting_warning, trivial_accuracy, validate

CHECKPOINT_SECONDS = 240
_STEPS_BETWEEN_CHECKS, _FEWEST_HELD_OUT, _BATCHES_FOR_STATISTICS = 100, 16, 32
_TRAINING, _VALIDATION = 1, 2  # keep their random numbers apart


class Trainer:
    def __init__(self, learner: Learner, data: Dataset) -> None:
        self.learner, self.recipe = learner, learner.recipe
        self.device, self.group = learner.execution.device, learner.execution.group
        options = self.recipe.train
        self.batches = TrainingBatches(
            data.train,
            data.other,
            self.recipe.data,
            options.batch_size,
            self.recipe.seed,
            self.device,
            self.group.rank,
            self.group.size,
        )
        self.per_epoch = options.epoch_steps or self.batches.per_epoch
        self.total_steps = options.epoch_count * self.per_epoch
        self.total_steps = min(self.total_steps, options.max_steps or self.total_steps)
        self.epochs = math.ceil(self.total_steps / self.per_epoch)
        # A trial of a few steps does not spend longer on validation than on training.
        self.val = data.val.first(max(self.total_steps * self.batches.batch_size, _FEWEST_HELD_OUT))
        kind = options.average or learner.method.average
        self.average = WeightAverage(kind, learner.student, options, self.total_steps)
        self.counters, self.captured = Counters(), False
        self.best: dict[str, Tensor] = {}
        self._loss_sums: dict[str, Tensor] = {}
        self._progress, self._elapsed = (learner.student.mean.new_zeros(()) for _ in range(2))

    def fit(self, run: Run, label: str) -> None:
        """Train to the end, from the run's checkpoint if it has one. `best` then holds the best epoch's weights."""
        self._resume(run)
        self.speed_up()
        counters, stop = self.counters, False
        saved = time.monotonic()
        started = saved - counters.seconds
        with deferred_interrupts() as interrupted, progress(label, self.total_steps, counters.step) as advance:
            while counters.step < self.total_steps:
                self.take_step()
                advance(1)
                epoch_over = counters.step % self.per_epoch == 0 or counters.step == self.total_steps
                stop, due = self.group.any_rank(interrupted.is_set(), time.monotonic() - saved > CHECKPOINT_SECONDS)
                save = epoch_over or stop or due
                if save or counters.step % _STEPS_BETWEEN_CHECKS == 0:
                    self._refuse_divergence()
                if epoch_over:
                    with self.average.applied(self._latest_pixels(), self.group):
                        self._end_epoch(label, started)
                if save:
                    counters.seconds = time.monotonic() - started
                    self._save(run)
                    saved = time.monotonic()
                if epoch_over and self.recipe.train.tensorboard and self.group.is_main:
                    board.log_epoch(run, counters.history[-1])
                if stop:
                    break
        if stop or interrupted.is_set():
            raise KeyboardInterrupt

    def speed_up(self, check: bool = True) -> None:
        """On a GPU, capture the step."""
        options = self.recipe.train
        if self.device.type == "cuda" and options.tuned and options.capture and self.counters.step < self.total_steps:
            self.captured = capture(self.learner, [self.batches[0], self.batches[1]], check=check)

    def seconds_per_step(self, seconds: float, most_steps: float = math.inf, at_most: int | None = None) -> float:
        """Really trains, for about `seconds`. A first step, which pays for start-up, is not counted."""
        if not self._loss_sums:
            self.take_step(at_most)
        wait_for(self.device)
        steps, started = 0, time.perf_counter()
        while steps < most_steps and not self.group.any_rank(steps > 0 and time.perf_counter() - started > seconds)[0]:
            self.counters.step %= self.total_steps
            self.take_step(at_most)
            steps += 1
        wait_for(self.device)
        return (time.perf_counter() - started) / steps

    def take_step(self, at_most: int | None = None) -> None:
        """`at_most` cuts the batch short, for timing."""
        step = self.counters.step
        reseed(self.device, self.recipe.seed, _TRAINING, step * self.group.size + self.group.rank)
        self.learner.optimizer.set_rate(rate_factor(self.recipe.train, step, self.total_steps))
        self._progress.fill_(step // self.per_epoch / self.epochs)
        self._elapsed.fill_(step / self.total_steps)
        images = Images(*(part[:at_most] for part in self.batches[step]))
        for name, value in self.learner.step(images, self._progress, self._elapsed).items():
            self._loss_sums[name] = value + self._loss_sums.get(name, 0)
        self.average.update(step)
        self.counters.step += 1

    def _latest_pixels(self) -> Iterator[Tensor]:
        for step in range(self.counters.step)[-_BATCHES_FOR_STATISTICS:]:
            yield from (part.x for part in self.learner.micro_batches(self.batches[step]))

    def _refuse_divergence(self) -> None:
        tensors = [*self._loss_sums.values(), *self.learner.student.state_dict().values()]
        if not torch.stack([tensor.isfinite().all() for tensor in tensors]).all():
            raise RobustcError(
                f"Training diverged by step {self.counters.step}: the loss or a weight is no longer finite. "
                "Any earlier checkpoint is kept. Start a new run with a lower train.lr, or set train.clip_grad_norm."
            )

    def _end_epoch(self, label: str, started: float) -> None:
        counters, history = self.counters, self.counters.history
        steps = counters.step - (history[-1]["step"] if history else 0)
        terms = {name: self._loss_sums[name].item() / steps for name in sorted(self._loss_sums)}
        self._loss_sums = {}
        reseed(self.device, self.recipe.seed, _VALIDATION)
        epoch: dict = {
            "epoch": len(history) + 1,
            "step": counters.step,
            "lr": self.recipe.train.peak_lr * rate_factor(self.recipe.train, counters.step - 1, self.total_steps),
            "loss": sum(terms.values()),
            "terms": terms,
            **validate(self.learner, self.val),
            "seconds": round(time.monotonic() - started, 2),
        }
        history.append(epoch)

        robust_method = self.recipe.method.uses_attack
        rivals = [entry for entry in history if entry["step"] > self.average.first_step] or history
        if self.recipe.train.keep == "last" or epoch is max(rivals, key=lambda entry: merit(entry, robust_method)):
            counters.best_epoch, self.best = epoch["epoch"], snapshot(self.learner.student.state_dict())
        left = epoch["seconds"] / counters.step * (self.total_steps - counters.step)
        say(
            f"{label} epoch {epoch['epoch']}/{self.epochs}: loss {epoch['loss']:.3f}, held-out clean "
            f"{epoch['val_clean']:.1f}%, PGD-{PGD_STEPS} {epoch['val_robust']:.1f}%"
            + (f", {duration(left)} left" if left else "")
        )
        # While the budget is still rising, the student is not yet meant to withstand all of it.
        attacked = [entry for entry in history if entry["step"] > self.recipe.attack.warmup * self.total_steps]
        guessing = trivial_accuracy(self.val, self.recipe.data.balance)
        if (
            robust_method
            and attacked
            and not counters.warnings
            and (warning := overfitting_warning(attacked, guessing))
        ):
            counters.warnings.append(warning)
            warn(warning)

    def _save(self, run: Run) -> None:
        if self.group.is_main:  # every process holds the same state
            tensors = {"best": self.best, "loss_sums": self._loss_sums, "average": self.average.tensors}
            save_checkpoint(run, self.learner.state() | tensors, self.counters)
        self._write_metrics(run)

    def _resume(self, run: Run) -> None:
        if self.group.size > 1:  # rank 0 alone may set a damaged checkpoint aside
            self.group.on_main(lambda: load_checkpoint(run) is None)
        if checkpoint := load_checkpoint(run):
            tensors, self.counters = checkpoint
            self.learner.restore(tensors)
            self.average.restore(tensors.get("average", {}))
            self.best = tensors.get("best", {})
            self._loss_sums = {name: total.to(self.device) for name, total in tensors.get("loss_sums", {}).items()}
            say(f"Resuming at step {self.counters.step} of {self.total_steps}.")
        self._write_metrics(run)

    def _write_metrics(self, run: Run) -> None:
        if self.group.is_main:
            write_text(run.metrics_file, "".join(json.dumps(epoch) + "\n" for epoch in self.counters.history))
