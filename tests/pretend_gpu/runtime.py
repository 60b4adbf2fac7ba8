"""The part of `torch.cuda` that robustc calls. Streams, graphs and generators fail as those of torch 2.11 do."""

from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
import torch

from pretend_gpu.operators import Tape, Watch
from pretend_gpu.tensors import Placement, device_of, tensors_in
from robustc import hardware

_COUNT, _MEMORY = 2, 2**34
_CAPABILITY = (6, 1)  # so that `auto` is fp32: many CPUs emulate 16 bits slowly

_FIXED_ANSWERS = {
    "is_available": True,
    "device_count": _COUNT,
    "get_device_name": "pretend GPU",
    "get_device_capability": _CAPABILITY,
    "mem_get_info": (_MEMORY, _MEMORY),
    "max_memory_reserved": 0,
    # The random numbers come from the CPU's generator, which robustc seeds and restores along with the GPU's.
    **dict.fromkeys(("init", "manual_seed", "manual_seed_all", "get_rng_state", "set_rng_state")),
}
_METHODS = (
    *("current_device", "set_device", "device", "synchronize", "set_sync_debug_mode", "default_generators"),
    *("Stream", "current_stream", "stream", "CUDAGraph", "graph", "is_current_stream_capturing"),
)


@dataclass(eq=False)
class _Stream:
    device: torch.device

    def wait_stream(self, other):
        """Work is done as it is queued, so there is nothing to wait for."""


@dataclass
class _Generator:
    capturing: bool = False

    def clone_state(self):
        return _Generator()

    def graphsafe_set_state(self, other):
        self.capturing = other.capturing


class _Cuda:
    def __init__(self):
        self.index, self.capturing, self.invalidated = 0, None, False
        self.streams = [_Stream(torch.device("cuda", index)) for index in range(_COUNT)]
        self.default_generators = [_Generator() for _ in range(_COUNT)]
        self.watching, self.refuses_waiting = ExitStack(), False

    def resolved(self, device):
        device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
        if device.type != "cuda":
            return torch.device(device.type)
        if (device.index or 0) >= _COUNT:
            raise RuntimeError("CUDA error: invalid device ordinal")
        return torch.device("cuda", self.index if device.index is None else device.index)

    def synchronizing(self, what):
        if self.capturing:
            self.invalidate(what)
        if self.refuses_waiting:
            raise RuntimeError(f"called a synchronizing CUDA operation: {what}")

    def invalidate(self, what):
        self.invalidated = True
        raise RuntimeError(f"CUDA error: operation not permitted when stream is capturing: {what}")

    def drawing(self, device, generator):
        if generator is not None:
            raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
        if self.default_generators[device.index].capturing != bool(self.capturing):
            raise RuntimeError("Offset increment outside graph capture encountered unexpectedly.")

    def current_device(self):
        return self.index

    def set_device(self, device):
        self.index = self.resolved(device).index

    @contextmanager
    def device(self, device):
        before = self.index
        self.set_device(device)
        try:
            yield
        finally:
            self.index = before

    def synchronize(self, device=None):
        self.synchronizing("synchronize")

    def set_sync_debug_mode(self, mode):
        self.watching.close()
        self.refuses_waiting = mode == "error"
        if self.refuses_waiting:
            self.watching.enter_context(Watch(self))

    def Stream(self, device="cuda"):
        return _Stream(self.resolved(device))

    def current_stream(self, device="cuda"):
        return self.streams[self.resolved(device).index]

    @contextmanager
    def stream(self, stream):
        before = self.current_stream(stream.device)
        self.streams[stream.device.index] = stream
        try:
            with self.device(stream.device):
                yield
        finally:
            self.streams[stream.device.index] = before

    def is_current_stream_capturing(self):
        return self.capturing is not None

    def CUDAGraph(self):
        return SimpleNamespace()

    @contextmanager
    def graph(self, graph, stream=None, capture_error_mode="global"):
        stream = stream or self.Stream(0)  # torch keeps one default stream, from the first device that it captured on
        before, generator = self.current_stream(stream.device), self.default_generators[stream.device.index]
        self.streams[stream.device.index] = self.capturing = stream
        generator.capturing, self.invalidated = True, False
        try:
            with Tape(self) as tape:
                yield
        finally:
            self.capturing = None
            if self.invalidated:  # and neither the stream nor the generator is put back
                raise RuntimeError("CUDA error: operation failed due to a previous error during capture")
            self.streams[stream.device.index], generator.capturing = before, False
        graph.replay = tape.replay


def keep_torch_on_the_cpu(patch):
    """Wherever torch itself would act on the device that a tensor reports."""
    autocast, grouped = torch.autocast, torch._C._group_tensors_by_device_and_dtype

    def grouped_by_pretend_device(*args):
        groups = grouped(*args).items()
        return {(device_of(tensors_in(group)[0]), dtype): group for (_, dtype), group in groups}

    patch.setattr(torch, "autocast", lambda _, *args, **kwargs: autocast("cpu", *args, **kwargs))
    patch.setattr(torch._C, "_group_tensors_by_device_and_dtype", grouped_by_pretend_device)
    patch.setattr(torch.accelerator, "current_accelerator", lambda *_, **__: None)  # it would ask the driver


@contextmanager
def pretend_gpus():
    cuda = _Cuda()

    def forget_devices():
        hardware.gpu_problem.cache_clear()
        hardware._best_device.cache_clear()

    with pytest.MonkeyPatch.context() as patch, Placement(cuda), cuda.watching:
        for name, answer in _FIXED_ANSWERS.items():
            patch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
        for name in _METHODS:
            patch.setattr(torch.cuda, name, getattr(cuda, name))
        keep_torch_on_the_cpu(patch)
        forget_devices()
        try:
            yield
        finally:
            forget_devices()
