"""Each image's worst case: attacks run in turn on the images not yet fooled, and resume after an interruption."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch

from robustc.attacks.catalog import Attack
from robustc.attacks.patch import Patch
from robustc.attacks.search import Search, Victim, predicted
from robustc.attacks.threat import Threat
from robustc.console import progress, say
from robustc.data.batches import gather, in_order
from robustc.data.listing import Split
from robustc.evaluation.before_resize import on_stored_photo
from robustc.evaluation.cache import CacheEntry, Progress
from robustc.hardware import reseed
from robustc.models.model import Model

_SAVE_SECONDS = 10
_NEVER = np.iinfo(np.int32).max


@dataclass(frozen=True)
class Result:
    attack: Attack
    attacked: int  # images that it was run on
    fooled: int
    robust: int  # how many of all the images are left after it
    seconds: float
    reused: bool = False  # an earlier evaluation had done it


class Evaluation:
    """Each image remembers the stage at which it fell, so an interrupted attack can be replayed to where it stopped."""

    def __init__(
        self, model: Model, images: Split, threat: Threat, seed: int, label: str = "", before_resize: bool = False
    ) -> None:
        """With `before_resize`, the budget applies to each image's original."""
        self.model, self.images, self.threat, self.seed, self.label = model, images, threat, seed, label
        self.before_resize = before_resize
        self.results: list[Result] = []
        self.clean_predictions, self.confidences, self.margins, self.sureness = self._classify()
        self._progress = Progress(np.where(self.correct, _NEVER, -1), self.clean_predictions.copy())
        self._stage = 0
        self._entry: CacheEntry | None = None
        self._saved = time.monotonic()

    @property
    def predictions(self) -> np.ndarray:
        return self._progress.predictions

    @property
    def correct(self) -> np.ndarray:
        return self.clean_predictions == self.images.labels

    @property
    def robust(self) -> np.ndarray:
        return self._progress.fell_at >= self._stage

    def remember(self) -> None:
        """From now on, keep each attack's progress in the cache, and take up any that is there."""
        model, threat = self.model, repr((self.threat, self.before_resize and self.model.preprocessing))
        ours = model.identity, model.device.type, model.batch_size, self.clean_predictions.tolist()
        self._entry = CacheEntry.first(*ours, self.images.fingerprint, threat, self.seed)

    def run(self, attack: Attack, at_most: int | None = None) -> Result:
        """Attack the survivors or, given `at_most`, that many of those nearest to the decision boundary."""
        before, rounds = self.robust, attack.rounds_for(len(self.model.classes))
        chosen, attacked = before.copy(), np.zeros_like(before)
        if at_most is not None:
            chosen[np.argsort(np.where(before, self.margins, np.inf), kind="stable")[at_most:]] = False
        with (
            self._taking_up(attack, at_most, rounds) as reused,
            progress(f"{self.label}{attack.name}", int(chosen.sum()) * rounds * (attack.steps + 1)) as advance,
        ):
            for round_number in range(rounds):
                rows = np.flatnonzero(chosen & self.robust)
                attacked[rows] = True
                advance((int(chosen.sum()) - len(rows)) * (attack.steps + 1))
                if len(rows) and (self.threat.eps or attack.area):
                    self._run_stage(attack, round_number, rows, advance)
                self._stage += 1
        left, seconds = int(self.robust.sum()), self._progress.seconds
        result = Result(attack, int(attacked.sum()), int(before.sum()) - left, left, seconds, reused)
        self.results.append(result)
        return result

    @contextmanager
    def _taking_up(self, attack: Attack, at_most: int | None, rounds: int) -> Iterator[bool]:
        """Gives whether the whole attack had been done before."""
        self._progress.seconds, end = 0, self._stage + rounds
        self._entry = self._entry and self._entry.then(repr(attack), at_most)
        if self._entry and (earlier := self._entry.read()):
            self._progress = earlier
            if earlier.stages < end:
                say("Going on with an interrupted evaluation.")
        try:
            yield self._progress.stages == end
            self._progress.stages, self._progress.batches = end, 0
        finally:
            self._save()

    def _run_stage(self, attack: Attack, round_number: int, rows: np.ndarray, advance: Callable[[int], None]) -> None:
        model, state = self.model, self._progress
        batch_size = 1 if self.before_resize and not attack.area else model.batch_size  # photos differ in size
        for number, batch in enumerate(np.array_split(rows, math.ceil(len(rows) / batch_size))):
            steps_left = attack.steps + 1

            def on_step(size: int = len(batch)) -> None:
                nonlocal steps_left
                steps_left -= 1
                advance(size)

            if (self._stage, number) >= (state.stages, state.batches):
                started = time.perf_counter()
                reseed(model.device, self.seed, self._stage, number)
                search = self.search(model, attack, batch, on_step)
                attack.run(search, round_number)
                state.predictions[batch] = search.predictions.cpu().numpy()
                state.fell_at[batch[search.fooled.cpu().numpy()]] = self._stage
                state.stages, state.batches = self._stage, number + 1
                state.seconds += time.perf_counter() - started
                if time.monotonic() - self._saved > _SAVE_SECONDS:
                    self._save()
            advance(steps_left * len(batch))

    def search(
        self, victim: Victim, attack: Attack, rows: np.ndarray, on_step: Callable[[], None] = lambda: None
    ) -> Search:
        x, labels, _ = gather(self.images, rows, self.model.device)
        if attack.area:
            return Search(victim, Patch(area=attack.area), x, labels, on_step)
        if self.before_resize:
            victim, x = on_stored_photo(victim, self.images.originals[rows.item()], x, self.model.preprocessing)
        return Search(victim, self.threat, x, labels, on_step)

    @torch.no_grad()
    def _classify(self) -> tuple[np.ndarray, ...]:
        count = len(self.images)
        predictions, (confidences, margins, sureness) = np.empty(count, np.int64), np.empty((3, count))
        with progress(f"{self.label}clean", count) as advance:
            for x, labels, index in in_order(self.images, self.model.batch_size, self.model.device):
                logits, rows = self.model.decision(self.model.logits(x), labels), index.cpu().numpy()
                top = logits.topk(2).values
                predictions[rows] = predicted(logits).cpu().numpy()
                confidences[rows] = logits.softmax(1).amax(1).nan_to_num(0).cpu().numpy()
                margins[rows] = (top[:, 0] - top[:, 1]).cpu().numpy()
                sureness[rows] = top[:, 0].nan_to_num(-torch.inf).cpu().numpy()
                advance(len(x))
        return predictions, confidences, margins, sureness

    def _save(self) -> None:
        if self._entry:
            self._entry.write(self._progress)
            self._saved = time.monotonic()
