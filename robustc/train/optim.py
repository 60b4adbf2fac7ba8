"""The optimiser, and the learning rate as a function of the step number alone."""

import math
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import Tensor, nn

from robustc.methods.base import Method
from robustc.networks.classifier import Classifier
from robustc.recipe.schema import Train
from robustc.train import muon
from robustc.train.execution import Execution

_ONE_CYCLE_WARMUP = 0.3
_MUON_SCALE = 0.5  # so that SGD's rates suit it
_FIRST_LOSS_SCALE = 2.0**12  # torch's 2**16 overflows, and a short run would lose its first steps


def rate_factor(options: Train, step: int, total_steps: int) -> float:
    """The share of the peak rate at this step, taken at its middle so that no step is wasted at zero."""
    position = (step + 0.5) / total_steps
    warmup = options.warmup if options.warmup is not None else _ONE_CYCLE_WARMUP * (options.schedule == "one_cycle")
    if position < warmup:
        return position / warmup
    if options.schedule == "step":
        return 0.1 ** sum(position >= milestone for milestone in options.milestones)
    decayed = (position - warmup) / (1 - warmup)
    return 1 - decayed if options.schedule == "one_cycle" else (1 + math.cos(math.pi * decayed)) / 2


def _exempt_from_decay(owner: nn.Module, prefix: str) -> set[str]:
    """The parameters that timm's models name in `no_weight_decay()`, some of them by wildcard."""
    return {
        f"{path}.{name}"
        for path, module in owner.named_modules(prefix=prefix)
        for pattern in getattr(module, "no_weight_decay", tuple)()
        for name, _ in module.named_parameters()
        if fnmatchcase(name, pattern)
    }


def _is_matrix(parameter: Tensor) -> bool:
    """One that mixes channels, as a depthwise kernel or an embedding of places does not."""
    return parameter.dim() in (2, 4) and min(parameter.shape[:2]) > 1


class Optimizer:
    """The student's parameters and the method's own, each at its own peak rate on the same schedule."""

    def __init__(self, student: Classifier, method: Method, options: Train, execution: Execution) -> None:
        self.clip = options.clip_grad_norm
        self.parameters = {
            f"{owner}.{name}": parameter
            for owner, module in (("student", student), ("method", method))
            for name, parameter in module.named_parameters()
        }
        self._owners = [owned for module in (student, method) if (owned := list(module.parameters()))]
        head = {f"student.{name}" for name in student.head_names()}
        exempt = _exempt_from_decay(student, "student") | _exempt_from_decay(method, "method")
        hidden = {name for name in self.parameters if name.startswith("student.") and name not in head | exempt}
        by_muon = {name for name in hidden if options.optimizer == "muon" and _is_matrix(self.parameters[name])}
        alike: dict[tuple[float, float, bool], list[Tensor]] = {}
        for name, parameter in self.parameters.items():
            settings = {
                "lr": (options.head_lr if name in head else None) or options.peak_lr,
                "weight_decay": options.weight_decay,
            }
            if name.startswith("method."):
                settings |= method.optimizer_settings(options)
            if options.optimizer == "adamw" and (parameter.dim() < 2 or name in exempt):
                settings["weight_decay"] = 0.0  # as ViTs are trained: biases, norms and embeddings do not decay
            alike.setdefault((settings["lr"], settings["weight_decay"], name in by_muon), []).append(parameter)
        groups: list[dict[str, Any]] = [
            {"params": members, "lr": lr, "weight_decay": decay} | ({"momentum": 0} if own_momentum else {})
            for (lr, decay, own_momentum), members in alike.items()
        ]
        self.peaks = [group["lr"] for group in groups]

        # Only a fused update can be skipped after an overflow without asking the host.
        fused = True if execution.tuned or execution.scales_gradients else None
        on_device = execution.tuned and execution.device.type == "cuda"
        if on_device:  # a CUDA graph would freeze a Python number
            for group in groups:
                group["lr"] = torch.tensor(group["lr"], device=execution.device)
        self.inner: torch.optim.Optimizer
        if options.optimizer != "adamw":
            self.inner = torch.optim.SGD(groups, momentum=options.momentum, fused=fused)
        else:
            self.inner = torch.optim.AdamW(groups, betas=(options.momentum, 0.999), fused=fused, capturable=on_device)

        self.scaler = torch.GradScaler(execution.device.type, _FIRST_LOSS_SCALE, enabled=execution.scales_gradients)
        self.scaler.scale(torch.zeros((), device=execution.device))  # makes its tensors now, and not within a graph
        if execution.scales_gradients and options.optimizer != "adamw" and options.momentum:
            for parameter in self.parameters.values():  # fused SGD leaves them unwritten if its first step is skipped
                self.inner.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        self._by_muon = [parameter for name, parameter in self.parameters.items() if name in by_muon]
        self._momentum = options.momentum
        for parameter in self._by_muon:
            self.inner.state[parameter] = {"muon": torch.zeros_like(parameter)}

    def set_rate(self, factor: float) -> None:
        for group, peak in zip(self.inner.param_groups, self.peaks, strict=True):
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(peak * factor)
            else:
                group["lr"] = peak * factor

    def update(self) -> None:
        """Step along the gradients gathered since the last update, from losses that `scaler` has scaled."""
        if self.clip or self._by_muon:
            self.scaler.unscale_(self.inner)
        if self.clip:
            for parameters in self._owners:
                nn.utils.clip_grad_norm_(parameters, self.clip)
        if momenta := [self.inner.state[weight]["muon"] for weight in self._by_muon]:
            muon.replace_gradients(self._by_muon, momenta, self._momentum, _MUON_SCALE)
        self.scaler.step(self.inner)
        self.scaler.update()
        self.inner.zero_grad()

    def state(self) -> dict[str, Tensor]:
        return {
            f"{name}:{kind}": value
            for name, parameter in self.parameters.items()
            for kind, value in self.inner.state.get(parameter, {}).items()
            if value is not None
        }

    def restore(self, tensors: dict[str, Tensor]) -> None:
        for key, saved in tensors.items():
            name, _, kind = key.rpartition(":")
            parameter = self.parameters[name]
            if kind == "step":
                value = saved.to(parameter.device if self.inner.defaults["fused"] else "cpu", copy=True)
            else:  # fused kernels walk a parameter and its state with the same strides
                value = torch.empty_like(parameter).copy_(saved)
            self.inner.state[parameter][kind] = value

    def scaler_state(self) -> dict[str, Tensor]:
        """Copies, which are empty unless the loss is scaled."""
        return {name: torch.tensor(value) for name, value in self.scaler.state_dict().items()}

    def restore_scaler(self, tensors: dict[str, Tensor]) -> None:
        """In place, so a graph goes on working."""
        if tensors:
            self.scaler.load_state_dict({name: value.item() for name, value in tensors.items()})
