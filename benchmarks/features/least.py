"""The least that a job could take: its images decoded by Pillow on every core, and its passes at the bare rate."""

import copy
import subprocess
import sys
import time
import timeit
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import onnxruntime
import torch
from PIL import Image

from robustc.cores import usable_cores
from robustc.networks.classifier import Classifier
from robustc.networks.onnx_graph import TorchGraph
from robustc.speed.allocator import keeping_freed_memory
from robustc.speed.fold import FrozenCopy

_PIXELS_A_BATCH = 2**18


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


@cache
def importing(libraries: str) -> float:
    return min(timeit.repeat(lambda: subprocess.check_call([sys.executable, "-c", libraries]), number=1, repeat=2))


@cache
def decoding(files: Sequence[Path]) -> float:
    def read(file: Path) -> None:
        np.asarray(Image.open(file).convert("RGB").resize((224, 224)))

    with ThreadPoolExecutor(usable_cores()) as pool:
        return seconds(lambda: list(pool.map(read, files)))


class Passes:
    """Forward passes of each network. A gradient to the pixels counts as two, and one to the weights as three."""

    def __init__(self, one_image: bool = False) -> None:
        self._counts, self._networks, self._pixels = Counter(), {}, 0 if one_image else _PIXELS_A_BATCH

    @contextmanager
    def counting(self) -> Iterator[None]:
        outputs, run, graph = Classifier.outputs, onnxruntime.InferenceSession.run, TorchGraph.__call__

        def of_torch(model: Classifier, x: torch.Tensor) -> object:
            result = outputs(model, x)
            if not torch.compiler.is_exporting():
                learns = any(weight.requires_grad for weight in model.parameters())
                self._networks.setdefault(key := (model.spec.arch, model.spec.input_size), model)
                self._counts[key] += len(x) * (1 + result.logits.requires_grad * (1 + learns))
            return result

        def of_a_file(session: onnxruntime.InferenceSession, names: object, feed: dict, *more: object) -> object:
            pixels = next(iter(feed.values()))
            self._networks[session] = lambda: run(session, names, dict.fromkeys(feed, pixels[[0] * 4]))
            self._counts[session] += len(pixels)
            return run(session, names, feed, *more)

        def of_its_gradients(network: TorchGraph, x: torch.Tensor, *more: object, **options: object) -> object:
            sessions = [key for key in self._networks if not isinstance(key, tuple)]
            self._counts[(sessions or [*self._networks])[-1]] += len(x) * (1 + x.requires_grad)
            return graph(network, x, *more, **options)

        with (
            mock.patch.object(Classifier, "outputs", of_torch),
            mock.patch.object(onnxruntime.InferenceSession, "run", of_a_file),
            mock.patch.object(TorchGraph, "__call__", of_its_gradients),
        ):
            yield

    def seconds(self) -> float:
        return sum(count * _bare_pass(self._networks[key], self._pixels) for key, count in self._counts.items())


@torch.no_grad()
def _bare_pass(network: Classifier | Callable[[], object], pixels: int) -> float:
    if not isinstance(network, Classifier):
        return min(timeit.repeat(network, number=1, repeat=5)) / 4
    frozen = FrozenCopy(copy.deepcopy(network).eval()) if _has_norms(network) else network.outputs
    x = network.blank_images(max(pixels // network.spec.input_size**2, 1))
    with keeping_freed_memory(True):
        return min(timeit.repeat(lambda: frozen(x), number=1, repeat=4)) / len(x)


def _has_norms(network: Classifier) -> bool:
    """If not, it may be a frozen copy already."""
    return any(isinstance(module, torch.nn.BatchNorm2d) for module in network.modules())
