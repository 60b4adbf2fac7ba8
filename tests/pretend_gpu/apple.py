"""A pretend Apple GPU. It refuses what PyTorch's does in any version that robustc takes, and has its own generator."""

from contextlib import contextmanager

import pytest
import torch
import torch._dynamo  # it looks at functions that are replaced here, so it must be loaded first

from pretend_gpu.runtime import keep_torch_on_the_cpu
from pretend_gpu.tensors import CPU, RANDOM, Placement, device_of, tensors_in

MPS = torch.device("mps", 0)


class _Apple(Placement):
    capturing = False

    def __init__(self, faults):
        super().__init__(self)
        self.faults, self.random = faults, torch.Generator()

    def resolved(self, device):
        return MPS if torch.device(device).type == "mps" else torch.device(device)

    def synchronizing(self, what):
        """Waiting is always allowed."""

    def drawing(self, device, generator):
        if generator is not None:
            raise RuntimeError("Expected a 'mps' device type for generator but found 'cpu'")

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, kwargs or {}
        given = tensors_in([*args, *kwargs.values()])
        on_gpu = "mps" in str(kwargs.get("device")) or any(device_of(tensor) != CPU for tensor in given)
        if on_gpu:
            _refuse(name, args, kwargs)
        with self._own_generator(on_gpu and name in RANDOM):
            result = super().__torch_function__(function, types, args, kwargs)
        if any(made.dtype == torch.float64 and device_of(made) != CPU for made in tensors_in(result)):
            raise TypeError("Cannot convert a MPS Tensor to float64 dtype as the MPS framework doesn't support float64")
        if on_gpu and name in self.faults:
            self.faults[name](result, *args)
        return result

    @contextmanager
    def _own_generator(self, wanted):
        with torch.random.fork_rng([], enabled=wanted):
            if wanted:
                torch.default_generator.manual_seed(int(torch.randint(2**31, (), generator=self.random)))
            yield


def _refuse(name, args, kwargs):
    if name == "batch_norm" and args[0].requires_grad and not args[0].is_contiguous():
        raise RuntimeError("view size is not compatible with input tensor's size and stride")  # from its backward
    if name == "grid_sample" and kwargs["padding_mode"] == "border":
        raise RuntimeError("MPS: Unsupported Border padding mode")
    if name == "adaptive_avg_pool2d" and isinstance(args[1], int) and args[0].shape[2] % args[1]:
        raise RuntimeError("Adaptive pool MPS: input sizes must be divisible by output sizes")


@contextmanager
def pretend_apple_gpu(**faults):
    """Each fault is named after a torch function, and is called with its result and arguments."""
    apple = _Apple(faults)
    answers = {"synchronize": None, "driver_allocated_memory": 0, "is_available": True, "get_name": "pretend"}
    with pytest.MonkeyPatch.context() as patch, apple:
        for name, answer in answers.items():
            owner = torch.backends.mps if hasattr(torch.backends.mps, name) else torch.mps
            patch.setattr(owner, name, lambda answer=answer: answer)
        patch.setattr(torch.mps, "_default_mps_generator", apple.random)
        patch.setattr(torch.mps, "manual_seed", apple.random.manual_seed)
        keep_torch_on_the_cpu(patch)
        yield
