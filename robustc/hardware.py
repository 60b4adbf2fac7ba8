"""Which device to use, and what it can do."""

import platform
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import conv2d

from robustc.console import warn
from robustc.devices import read_device
from robustc.errors import InputError, RobustcError, first_line


def pick_device(name: str = "auto") -> torch.device:
    """A GPU that PyTorch cannot drive is refused if it was asked for, and passed over with a warning if not.

    `auto` never takes Apple's GPU. Only some of its work can be checked, and a wrong attack would overstate robustness.
    """
    kind, index = read_device(name)
    if kind == "cpu":
        return torch.device("cpu")
    if kind == "auto":
        return _best_device()
    if kind == "mps":
        if problem := mps_problem():
            raise InputError(f"Device 'mps' was asked for, but {problem}. Use auto or cpu.")
        return torch.device("mps", 0)
    if index >= (found := torch.cuda.device_count()):
        raise InputError(f"Device '{name}' was asked for, but PyTorch can use {found} CUDA devices. Use auto or cpu.")
    if problem := gpu_problem(index):
        raise InputError(f"{problem} Or use the device cpu.")
    return torch.device("cuda", index)


@cache
def _best_device() -> torch.device:
    if not torch.cuda.device_count():
        return torch.device("cpu")
    if problem := gpu_problem(0):
        warn(f"{problem} The CPU is used instead.")
        return torch.device("cpu")
    return torch.device("cuda", 0)


@cache
def gpu_problem(index: int) -> str | None:
    """Why PyTorch cannot compute on a GPU that it counts, with the cure. It counts them without starting CUDA."""
    build = f"torch {torch.__version__}, built for CUDA {torch.version.cuda},"
    with warnings.catch_warnings(action="ignore"):  # torch's own say the same at length
        try:
            torch.cuda.init()
            card, (major, minor) = torch.cuda.get_device_name(index), torch.cuda.get_device_capability(index)
        except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
            return (
                f"{build} cannot start the GPU ({first_line(error).partition('. ')[0]}). Update the NVIDIA driver, "
                "or install a build of PyTorch for the CUDA version that nvidia-smi shows."
            )
        try:
            ones = torch.ones(1, 1, 3, 3, device=torch.device("cuda", index))
            conv2d(ones, ones).item()  # torch's kernels and cuDNN's each support their own range of cards
        except RuntimeError as error:
            if "out of memory" in str(error) or "busy" in str(error):
                return f"The {card} is full or busy ({first_line(error)}). Stop what nvidia-smi shows to be using it."
            return (
                f"{build} cannot run on the {card}, of compute capability {major}.{minor} ({first_line(error)}). "
                "Install a build of PyTorch that supports the card: those for CUDA 12.6 take a V100 or a P100."
            )
    return None


def mps_problem() -> str | None:
    if not torch.backends.mps.is_available():
        return "PyTorch finds no Apple GPU, which takes Apple silicon and macOS 14 or later"
    try:  # a virtual Mac may report one that has no memory
        ones = torch.ones(1, 1, 3, 3, device=torch.device("mps", 0))
        conv2d(ones, ones).item()
    except RuntimeError as error:
        return f"Apple's GPU does not work here ({first_line(error).partition(' (')[0]})"
    return None


@contextmanager
def trusting_apples_gpu(work: str) -> Iterator[Callable[[str, object], None]]:
    """Stops the job if that `work` fails. Tell the result whether each part of it agrees with the CPU's."""
    cure = "Use the device cpu, or update macOS and PyTorch."

    def agrees(part: str, verdict: object) -> None:
        if not verdict:
            raise RobustcError(f"In {work}, Apple's GPU gave another {part} than the CPU. {cure}")

    try:
        yield agrees
    except (RuntimeError, TypeError) as error:  # a missing operator is the first, and float64 the second
        if "out of memory" in str(error):
            raise
        raise RobustcError(f"Apple's GPU failed in {work} ({first_line(error)}). {cure}") from None


def near(expected: Tensor, found: Tensor, tolerance: float) -> bool:
    """To within that share of its length. NaN is near nothing."""
    return bool((found.cpu() - expected).norm() <= tolerance * expected.norm() + 1e-9)


def has_onednn() -> bool:
    """PyTorch for Apple silicon is built without it."""
    return torch.backends.mkldnn.is_available() and bool(torch.backends.mkldnn.enabled)


def quick_layout(device: torch.device) -> torch.memory_format:
    """On Apple's GPU, PyTorch 2.11's BatchNorm gives wrong gradients for channels_last, or fails."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def fastest_dtype(device: torch.device) -> torch.dtype | None:
    """The 16-bit type that trains faster than fp32 here, if there is one."""
    if has_bf16(device):
        return torch.bfloat16
    tensor_cores = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (7, 0)
    return torch.float16 if tensor_cores else None


def has_bf16(device: torch.device) -> bool:
    """Whether bf16 runs on real instructions. Emulated, it is far slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    # oneDNN's own test also passes where it would emulate, and the CPU's flags ignore ONEDNN_MAX_CPU_ISA.
    return device.type == "cpu" and _cpu_has_bf16() and onednn_takes_bf16()


def onednn_takes_bf16() -> bool:
    """Only a private operator can tell. Without it, the CPU's flags decide."""
    if not has_onednn():
        return False
    try:
        return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
    except (AttributeError, RuntimeError):
        return _cpu_has_bf16()


def _cpu_has_bf16() -> bool:
    return bool(torch.cpu.get_capabilities().get("avx512_bf16", False))


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type == "mps":
        return f"GPU ({torch.backends.mps.get_name()})"
    name = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    return f"CPU ({name}, {torch.get_num_threads()} threads)"


def wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    elif device.type == "mps":
        torch.mps.synchronize()


def peak_memory(device: torch.device) -> int | None:
    """In bytes, for this process so far."""
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)
    if device.type == "mps":  # it keeps no peak, but holds on to what it has used
        return torch.mps.driver_allocated_memory()
    if sys.platform == "win32":
        return None
    if sys.platform == "linux":  # getrusage would count the peak of the process that started this one
        return int(Path("/proc/self/status").read_text("latin-1").partition("VmHWM:")[2].split()[0]) * 1024
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def reseed(device: torch.device, *keys: int) -> None:
    """Make the next random numbers a function of `keys` alone, so that no generator state has to be stored."""
    seed = int(np.random.SeedSequence(keys).generate_state(1)[0])
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)


@contextmanager
def own_randomness(device: torch.device) -> Iterator[None]:
    """Give the caller's random generators back as they were."""
    gpus = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(gpus, device_type="mps" if device.type == "mps" else "cuda"):
        yield


@contextmanager
def cudnn_settings(*, autotune: bool, tf32: bool) -> Iterator[None]:
    """cuDNN rounds fp32 convolutions to TF32 unless told otherwise, which a reported figure must not rest on."""
    with torch.backends.cudnn.flags(enabled=True, benchmark=autotune, allow_tf32=tf32):
        yield
