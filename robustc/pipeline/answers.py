"""A frozen network's features and logits for clean images. They are cached, so that no image is asked about twice."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import safetensors.torch
import torch

from robustc.console import progress
from robustc.data.batches import in_order
from robustc.data.listing import Split
from robustc.errors import RobustcError
from robustc.files import cache_folder, content_key
from robustc.models.model import default_batch_size
from robustc.networks.classifier import Classifier, Net, Output
from robustc.networks.store import save_tensors, snapshot
from robustc.speed.fold import FrozenCopy
from robustc.train.execution import Execution

_IMAGES_PER_FILE = 256  # the most that an interruption loses


def answers_of(
    load: Callable[[], Classifier], network: Any, images: Split, rows: np.ndarray | None, execution: Execution
) -> Output:
    """For those `rows` of the images, or all.

    `network` is JSON-like and stands for what `load` gives. That is called only if some answer is not cached.
    """
    rows = np.arange(len(images)) if rows is None else rows
    runner, parts = cache(lambda: _runner(load(), execution)), []
    with progress("Asking the teacher", len(rows)) as advance:
        for start in range(0, len(rows), _IMAGES_PER_FILE):
            pixels = images.images[rows[start : start + _IMAGES_PER_FILE]]
            part = Split(pixels, np.zeros(len(pixels), np.int64))
            file = cache_folder("answers") / f"{content_key([network, part.fingerprint])}.safetensors"
            stored = None
            with suppress(FileNotFoundError, safetensors.SafetensorError):
                stored = safetensors.torch.load(file.read_bytes())
                advance(len(part))
            if stored is None:
                stored = snapshot(_ask(*runner(), part, execution, advance)._asdict())
                save_tensors(file, stored)
            parts.append(Output(**stored))
    return joined(parts)


def joined(parts: list[Output]) -> Output:
    return Output(*map(torch.cat, zip(*parts, strict=True)))


def seconds_per_answer(model: Classifier, images: Split, execution: Execution) -> float:
    net, batch_size = _runner(model, execution)
    few, started = images.first(batch_size), time.perf_counter()
    _ask(net, batch_size, few, execution, lambda _: None)
    return (time.perf_counter() - started) / len(few)


def _runner(model: Classifier, execution: Execution) -> tuple[Net, int]:
    model = model.to(execution.device).eval()
    return FrozenCopy(model, execution.dtype), default_batch_size(model.spec.input_size, execution.device, model.macs())


@torch.no_grad()
def _ask(net: Net, batch_size: int, images: Split, execution: Execution, advance: Callable[[int], None]) -> Output:
    parts = []
    for batch in in_order(images, batch_size, execution.device):
        parts.append(net(batch.x))
        advance(len(batch.x))
    answers = joined(parts)
    if not all(part.isfinite().all() for part in answers):
        raise RobustcError("The teacher's output is NaN or infinite. Try train.precision=fp32, or another teacher.")
    return answers
