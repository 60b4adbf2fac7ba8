"""A frozen copy of a network that is quick to attack: BatchNorm folded away, channels_last, no weight gradients."""

import copy
import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from robustc.console import warn
from robustc.errors import first_line
from robustc.hardware import near, quick_layout, trusting_apples_gpu
from robustc.networks.classifier import Classifier, Net, Output
from robustc.speed.fixed_conv import fix_convolutions

_PASSES_THAT_REPAY_PACKING = 5
# Matched by exact class, since a subclass may do more: timm's StdConv2d standardises its weights.
_PLAIN_CONVOLUTIONS = ("Conv2d", "Conv2dSame", "StridedDepthwise", "WinogradConv2d", "PortableConv2d")
_PLAIN_NORMS = ("BatchNorm2d", "BatchNormAct2d")


def run_in(dtype: torch.dtype | None, model: Classifier, x: Tensor) -> Output:
    """Run the network, and only it, in `dtype`. None leaves it in its own precision."""
    if x.device.type == "mps":  # grey pixels pass for contiguous even in channels_last, which every layer would keep
        x = x.clone(memory_format=quick_layout(x.device))
    # A pass without gradients would leave cached weights that a later pass cannot train.
    with torch.autocast(x.device.type, dtype, enabled=dtype is not None, cache_enabled=False):
        return model.outputs(x)


class FrozenCopy:
    """Computes what `source` computes in eval mode, as of the last `refresh()`."""

    def __init__(
        self,
        source: Classifier,
        dtype: torch.dtype | None = None,
        passes: float = math.inf,
        compiled: bool = False,
        one_size: bool = False,
    ) -> None:
        """What preparation pays depends on the `passes` between refreshes, and on whether batches have `one_size`."""
        self.dtype = dtype
        depthwise = any(isinstance(module, nn.Conv2d) and module.groups > 1 for module in source.modules())
        # cuDNN takes seconds to build channels_last depthwise kernels, and does so anew for each size of batch.
        costly = depthwise and source.mean.device.type == "cuda" and not one_size
        self._layout = torch.contiguous_format if costly else quick_layout(source.mean.device)
        self.model = copy.deepcopy(source).eval().requires_grad_(False)
        self._folds: list[tuple[Any, Any, Any]] = []
        folded: set[str] = set()
        for conv_name, norm_name in _foldable_pairs(self.model):
            conv: Any = self.model.get_submodule(conv_name)
            norm: Any = self.model.get_submodule(norm_name)
            conv.bias = nn.Parameter(conv.weight.new_zeros(conv.out_channels), requires_grad=False)
            # timm's BatchNormAct2d also applies the activation, which has to stay.
            self.model.set_submodule(norm_name, getattr(norm, "act", nn.Identity()))
            self._folds.append((source.get_submodule(conv_name), source.get_submodule(norm_name), conv))
            folded |= {f"{conv_name}.weight", f"{conv_name}.bias"}
        for module in self.model.modules():
            if dtype and type(module).__name__ in (*_PLAIN_CONVOLUTIONS, "Linear"):
                module.to(dtype)
        self.model.to(memory_format=self._layout)

        live, frozen = source.state_dict(keep_vars=True), self.model.state_dict(keep_vars=True)
        self._copies = [(frozen[name], live[name]) for name in frozen if name not in folded and name in live]
        rearrange = source.mean.device.type == "cpu" and (depthwise or passes >= _PASSES_THAT_REPAY_PACKING)
        self._fixed = fix_convolutions(self.model, lasting=passes == math.inf) if rearrange and not compiled else []
        # Some layers, such as LeViT's attention, keep what they derive from their weights until their mode is set.
        self._caching = [module for module in self.model.modules() if type(module).train is not nn.Module.train]
        self.refresh()
        self._compiled = _compiled(self.model, dtype, self._layout) if compiled else None
        if source.mean.device.type == "mps":
            _check_against_the_cpu(self, source)

    @torch.no_grad()
    def refresh(self) -> None:
        """Fold in the source's precision, round last, and write in place so that no address changes."""
        for frozen, live in self._copies:
            frozen.copy_(live)
        for conv, norm, frozen in self._folds:
            scale = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
            centre = norm.running_mean if conv.bias is None else norm.running_mean - conv.bias
            frozen.weight.copy_(conv.weight * scale.view(-1, 1, 1, 1))
            frozen.bias.copy_(torch.addcmul(norm.bias, centre, scale, value=-1))
        for fixed in self._fixed:
            fixed.forget()
        for module in self._caching:
            module.train()
            module.eval()

    def __call__(self, x: Tensor) -> Output:
        return (self._compiled or run_in)(self.dtype, self.model, x.contiguous(memory_format=self._layout))


def _check_against_the_cpu(frozen: FrozenCopy, source: Classifier) -> None:
    """An attack that follows a wrong gradient fails, and the model would pass for robust."""
    x = torch.rand(source.blank_images().shape, generator=torch.Generator().manual_seed(0))

    @torch.enable_grad()
    def logits_and_gradient(net: Net, x: Tensor) -> tuple[Tensor, Tensor]:
        logits = net(x.requires_grad_()).logits
        return logits.detach(), torch.autograd.grad(logits[:, 0].sum(), x)[0]

    expected = logits_and_gradient(copy.deepcopy(source).cpu().eval().outputs, x.clone())
    with trusting_apples_gpu(f"a pass of {source.spec.arch}") as agrees:
        found = logits_and_gradient(frozen, x.to(source.mean.device))
        agrees("answer", near(expected[0], found[0], 0.01))
        agrees("gradient", near(expected[1], found[1], 0.1))


def _compiled(
    model: Classifier, dtype: torch.dtype | None, layout: torch.memory_format
) -> Callable[..., Output] | None:
    """Tried at once, so that a machine with no compiler hears of it now and trains all the same."""
    try:
        run = torch.compile(run_in, dynamic=False)
        x = model.blank_images().contiguous(memory_format=layout).requires_grad_()
        with torch.enable_grad():
            torch.autograd.grad(run(dtype, model, x).logits.sum(), x)
    except RuntimeError as error:
        warn(f"torch.compile failed ({first_line(error)}), so the network runs uncompiled.")
        return None
    return run


def _foldable_pairs(model: Classifier) -> list[tuple[str, str]]:
    """Each convolution whose output goes to one BatchNorm and nowhere else, read off autograd's graph of one pass."""
    names = {module: name for name, module in model.named_modules()}
    made_by: dict[Any, nn.Module] = {}
    fed_by: dict[nn.Module, Any] = {}
    calls: Counter[nn.Module] = Counter()

    def after_convolution(module: nn.Module, _: Any, output: Tensor) -> None:
        calls[module] += 1
        made_by[output.grad_fn] = module

    def before_norm(module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        calls[module] += 1
        fed_by[module] = inputs[0].grad_fn

    hooks = []
    for module in names:
        if type(module).__name__ in _PLAIN_CONVOLUTIONS:
            hooks.append(module.register_forward_hook(after_convolution))
        elif type(module).__name__ in _PLAIN_NORMS and module.affine and module.track_running_stats:
            hooks.append(module.register_forward_pre_hook(before_norm))
    with torch.enable_grad(), torch.backends.cudnn.flags(enabled=False):  # it would build kernels for this one pass
        readers = _count_readers(model(model.blank_images().requires_grad_()).grad_fn)
    for hook in hooks:
        hook.remove()
    return [
        (names[made_by[node]], names[norm])
        for norm, node in fed_by.items()
        if node in made_by and readers[node] == 1 and calls[norm] == calls[made_by[node]] == 1
    ]


def _count_readers(last: Any) -> Counter[Any]:
    readers: Counter[Any] = Counter()
    waiting = [last]
    while waiting:
        for node, _ in waiting.pop().next_functions:
            readers[node] += 1
            if node is not None and readers[node] == 1:
                waiting.append(node)
    return readers
