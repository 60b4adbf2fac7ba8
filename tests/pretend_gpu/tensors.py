"""CPU tensors that report a CUDA device, and refuse what real ones refuse.

The device is noted on the storage, so views and parameters have it too, and autograd sees ordinary tensors.
"""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

CPU = torch.device("cpu")

_GPUS = ("cuda", "mps")
_REPORTS = {
    "device": lambda device: device,
    "is_cuda": lambda device: device.type == "cuda",
    "is_cpu": lambda _: False,
    "get_device": lambda device: device.index,
}
_NEEDS_THE_CPU = {"numpy", "__array__", "pin_memory"}
_READS = {"tolist", "__repr__", "__format__"}  # they reach no operator; `Watch` sees those that do
_TAKES_ANY_DEVICES = {"__set__", "_has_compatible_shallow_copy_type", "view_as", "expand_as", "reshape_as"}
_INDEXES = {"__getitem__", "__setitem__"}
RANDOM = {"rand", "rand_like", "randn", "randn_like", "randint", "randperm", "uniform_", "normal_", "bernoulli_"}


def tensors_in(value):
    if isinstance(value, Tensor):
        return [value]
    return [tensor for part in value for tensor in tensors_in(part)] if isinstance(value, list | tuple) else []


def device_of(tensor):
    with torch._C.DisableTorchFunction():
        return getattr(tensor.untyped_storage(), "pretend_device", CPU) if tensor.layout == torch.strided else CPU


def _placed(result, device, given=()):
    """Whatever shares its memory with an argument stays where that is."""
    taken = {id(tensor.untyped_storage()) for tensor in given if tensor.layout == torch.strided}
    for tensor in tensors_in(result):
        if id(tensor.untyped_storage()) not in taken:
            tensor.untyped_storage().pretend_device = device
    return result


class Placement(TorchFunctionMode):
    def __init__(self, cuda):
        super().__init__()
        self.cuda = cuda

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        name = function.__self__.__name__ if name == "__get__" else name
        given = tensors_in([*args, *kwargs.values()])
        gpus = {device_of(tensor) for tensor in given} - {CPU}
        if name in ("to", "cuda", "cpu", "type_as"):
            return self._converted(name, *args, **kwargs)
        if name in ("as_tensor", "asarray", "tensor", "new_tensor") and (gpus or kwargs.get("device") is not None):
            home, asked = next(iter(gpus), CPU), kwargs.pop("device", None)
            made = function(*args, **kwargs)
            made = _placed(made, home, given) if gpus and name != "new_tensor" else made
            return self._converted("to", made, asked or home)
        if name == "copy_":
            self._transfer(device_of(args[1]), device_of(args[0]), kwargs.get("non_blocking"))
            return function(*args, **kwargs)

        if gpus:
            if name in _REPORTS:
                return _REPORTS[name](*gpus)
            if name in _NEEDS_THE_CPU:
                raise TypeError(f"{name} cannot take a tensor on {gpus.pop()}. Use Tensor.cpu() first.")
            if name in _READS:
                self.cuda.synchronizing(name)
            if name not in _TAKES_ANY_DEVICES:
                self._refuse_a_mix(name, args, given, gpus)
        elif name == "pin_memory":
            return args[0].clone()

        device = device_of(args[0]) if name in _TAKES_ANY_DEVICES else next(iter(gpus), CPU)
        if kwargs.get("device") is not None and name != "_parse_to":
            device, kwargs["device"] = self.cuda.resolved(kwargs["device"]), CPU
            if device.type not in _GPUS:
                kwargs["device"] = device
        if device.type not in _GPUS:
            return function(*args, **kwargs)
        if name in RANDOM:
            self.cuda.drawing(device, kwargs.get("generator"))
        return _placed(function(*args, **kwargs), device, given)

    def _refuse_a_mix(self, name, args, given, gpus):
        strays = [tensor for tensor in given if tensor.dim() and device_of(tensor) == CPU]  # a lone number may mix
        if name in _INDEXES and device_of(args[0]) != CPU:  # so may an index, which is sent over first
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            if strays or any(isinstance(part, list) for part in index):
                self.cuda.synchronizing("an index on the CPU")
            strays = []
        writes = name.startswith("__i") or (name.endswith("_") and not name.endswith("__"))
        if writes and given[0] is args[0] and device_of(args[0]) == CPU:
            strays = [args[0]]
        if strays or len(gpus) > 1:
            found = " and ".join(sorted(map(str, gpus | ({CPU} if strays else set()))))
            raise RuntimeError(f"Expected all tensors to be on the same device, but {name} found {found}")

    def _converted(self, name, tensor, *args, copy=False, **kwargs):
        if name in ("cuda", "cpu"):
            args = (args[0] if args else kwargs.pop("device", name),)
        asked, dtype, non_blocking, layout = torch._C._nn._parse_to(*args, **kwargs)
        source = device_of(tensor)
        target = device_of(args[0]) if args and isinstance(args[0], Tensor) else self.cuda.resolved(asked or source)
        self._transfer(source, target, non_blocking)
        real, layout = CPU if target.type in _GPUS else target, layout or torch.preserve_format
        result = tensor.to(real, dtype, copy=copy or source != target, memory_format=layout)
        return _placed(result, target) if target.type in _GPUS else result

    def _transfer(self, source, target, non_blocking):
        if source.type != target.type and (not non_blocking or target == CPU or self.cuda.capturing):
            self.cuda.synchronizing(f"a copy from {source} to {target}")
