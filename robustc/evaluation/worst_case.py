"""Each image's worst case: attacks run in turn on the images not yet fooled, and resume after an interruption."""

import math
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from robustc.attacks.catalog import Attack
from robustc.attacks.patch import Patch
from robustc.attacks.search import Search, Victim, predicted
from robustc.attacks.threat import Threat
from robustc.console import progress, say
from robustc.data.batches import gather, in_order
from robustc.data.images import Reading
from robustc.data.splits import Split
from robustc.evaluation.before_resize import on_stored_photo
from robustc.evaluation.eval_model import EvalModel
from robustc.files import replacing
from robustc.hardware import reseed

_SAVE_SECONDS = 10
_NEVER = np.iinfo(np.int32).max


@dataclass(frozen=True)
class Result:
    attack: Attack
    attacked: int  # images that it was run on
    fooled: int
    standing: int  # of all images, after it
    seconds: float


class Evaluation:
    """A stage is one round of one attack. Each image remembers the stage at which it fell."""

    def __init__(
        self, model: EvalModel, images: Split, threat: Threat, seed: int, label: str = "", stored: Reading | None = None
    ) -> None:
        """With `stored`, the budget applies to each image's original, which is resized by that reading."""
        self.model, self.images, self.threat, self.seed, self.label = model, images, threat, seed, label
        self.stored = stored
        self.results: list[Result] = []
        self.clean_predictions, self.confidences, self.margins = self._classify()
        self.predictions = self.clean_predictions.copy()  # under the attack that worked, if one did
        self._fell_at = np.where(self.correct, _NEVER, -1)
        self._stage = 0
        self._done = (0, 0)  # whole stages, then batches of the next
        self._file: Path | None = None
        self._saved = time.monotonic()

    @property
    def correct(self) -> np.ndarray:
        return self.clean_predictions == self.images.labels

    @property
    def standing(self) -> np.ndarray:
        return self._fell_at >= self._stage

    def run(self, attack: Attack, at_most: int | None = None) -> Result:
        """Attack the survivors or, given `at_most`, that many of those nearest to the decision boundary."""
        before, started = self.standing, time.perf_counter()
        chosen = before.copy()
        if at_most is not None:
            chosen[np.argsort(np.where(before, self.margins, np.inf), kind="stable")[at_most:]] = False
        rounds = attack.rounds_for(self.model.class_count)
        units = int(chosen.sum()) * (attack.steps + 1)
        with progress(f"{self.label}{attack.name}", units * rounds) as advance:
            for round_number in range(rounds):
                rows = np.flatnonzero(chosen & self.standing)
                advance(units - len(rows) * (attack.steps + 1))
                if len(rows) and (self.threat.eps or attack.area):
                    self._run_stage(attack, round_number, rows, advance)
                self._stage += 1
        standing = int(self.standing.sum())
        result = Result(
            attack, int(chosen.sum()), int(before.sum()) - standing, standing, time.perf_counter() - started
        )
        self.results.append(result)
        return result

    def _run_stage(self, attack: Attack, round_number: int, rows: np.ndarray, advance: Callable[[int], None]) -> None:
        model = self.model
        batch_size = 1 if self.stored and not attack.area else model.batch_size  # photos differ in size
        for number, batch in enumerate(np.array_split(rows, math.ceil(len(rows) / batch_size))):
            steps_left = attack.steps + 1

            def on_step(size: int = len(batch)) -> None:
                nonlocal steps_left
                steps_left -= 1
                advance(size)

            if (self._stage, number) >= self._done:
                reseed(model.device, self.seed, self._stage, number)
                search = self.search(model.victim, attack, batch, on_step)
                attack.run(search, round_number)
                self.predictions[batch] = search.predictions.cpu().numpy()
                self._fell_at[batch[search.fooled.cpu().numpy()]] = self._stage
                self._done = (self._stage, number + 1)
                if time.monotonic() - self._saved > _SAVE_SECONDS:
                    self._save(finished=False)
            advance(steps_left * len(batch))

    def search(
        self, victim: Victim, attack: Attack, rows: np.ndarray, on_step: Callable[[], None] = lambda: None
    ) -> Search:
        x, labels, _ = gather(self.images, rows, self.model.device)
        if attack.area:
            return Search(victim, Patch(area=attack.area), x, labels, on_step)
        if self.stored:
            victim, x = on_stored_photo(victim, self.images.originals[rows.item()], x, self.stored)
        return Search(victim, self.threat, x, labels, on_step)

    @torch.no_grad()
    def _classify(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        count = len(self.images)
        predictions, confidences, margins = np.empty(count, np.int64), np.empty(count), np.empty(count)
        with progress(f"{self.label}clean", count) as advance:
            for x, _, index in in_order(self.images, self.model.batch_size, self.model.device):
                logits, rows = self.model.victim.judge(x), index.cpu().numpy()
                top = logits.topk(2).values
                predictions[rows] = predicted(logits).cpu().numpy()
                confidences[rows] = logits.softmax(1).amax(1).nan_to_num(0).cpu().numpy()
                margins[rows] = (top[:, 0] - top[:, 1]).cpu().numpy()
                advance(len(x))
        return predictions, confidences, margins

    @contextmanager
    def remembered(self, file: Path, reuse_finished: bool) -> Iterator[None]:
        """Keep progress in `file`, whose name must stand for the model, images, threat, seed and attacks."""
        self._file = file
        with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile), np.load(file) as saved:
            if reuse_finished or not saved["finished"]:
                stage, batches = saved["done"].tolist()
                self._fell_at, self.predictions, self._done = saved["fell_at"], saved["predictions"], (stage, batches)
                if not saved["finished"]:
                    say("Going on with an interrupted evaluation.")
        finished = False
        try:
            yield
            finished = True
        finally:
            self._save(finished)

    def _save(self, finished: bool) -> None:
        if self._file is not None:
            # Losing the bookmark, to a read-only cache say, is no reason to lose the evaluation.
            with suppress(OSError), replacing(self._file) as scratch, scratch.open("wb") as file:
                np.savez(file, fell_at=self._fell_at, predictions=self.predictions, done=self._done, finished=finished)
            self._saved = time.monotonic()
