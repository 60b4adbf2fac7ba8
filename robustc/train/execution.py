"""How the networks are run: the plain path, which is ordinary fp32 PyTorch, or the tuned one."""

from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor, nn

from robustc.errors import InputError
from robustc.hardware import describe, fastest_dtype, has_onednn, pick_device, quick_layout
from robustc.networks.classifier import Classifier, Net, Output
from robustc.recipe.schema import Train
from robustc.speed.fold import run_in
from robustc.speed.fp16 import with_scaled_gradients
from robustc.speed.portable_conv import use_portable_convolutions
from robustc.speed.strided_depthwise import speed_up_strided_depthwise
from robustc.speed.winograd import use_winograd
from robustc.train.distributed import ProcessGroup, current_group, own_device

AnyModule = TypeVar("AnyModule", bound=nn.Module)

_DTYPES = {"fp32": None, "bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class Execution:
    device: torch.device
    tuned: bool
    dtype: torch.dtype | None = None  # of the networks' arithmetic; None is their own
    group: ProcessGroup = field(default_factory=current_group)

    @classmethod
    def choose(cls, options: Train) -> "Execution":
        device = pick_device(own_device(options.device))
        if options.precision == "auto":
            return cls(device, options.tuned, fastest_dtype(device) if options.tuned else None)
        if device.type == "mps" and options.precision != "fp32":
            raise InputError("Apple's GPU trains only in fp32, which the CPU can check. Set train.precision=auto.")
        return cls(device, options.tuned, _DTYPES[options.precision])

    @property
    def precision(self) -> str:
        return next(name for name, dtype in _DTYPES.items() if dtype == self.dtype)

    @property
    def scales_gradients(self) -> bool:
        """fp16 would round small gradients to zero. bf16 has the range of fp32."""
        return self.dtype == torch.float16

    @property
    def layout(self) -> torch.memory_format:
        return quick_layout(self.device) if self.tuned else torch.contiguous_format

    @property
    def label(self) -> str:
        return f"{'tuned' if self.tuned else 'plain'} path, {self.precision}"

    @property
    def description(self) -> str:
        return f"{f'{self.group.size} x ' if self.group.size > 1 else ''}{describe(self.device)}, {self.label}"

    def place(self, module: AnyModule) -> AnyModule:
        if self.tuned and self.device.type == "cpu":
            if self.dtype is None:
                use_winograd(module)
            (speed_up_strided_depthwise if has_onednn() else use_portable_convolutions)(module)
        return module.to(self.device, memory_format=self.layout)  # type: ignore[call-overload]

    def run(self, model: Classifier, x: Tensor) -> Output:
        return run_in(self.dtype, model, x.contiguous(memory_format=self.layout))

    def attackable(self, net: Net) -> Net:
        """`net`, which is in eval mode, with a gradient at the pixels that survives this precision."""
        return partial(with_scaled_gradients, net) if self.scales_gradients else net
