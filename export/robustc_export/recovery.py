"""Ever costlier INT8 files, for when the last one lost too much. Each is made from training images alone."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import Tensor

from robustc.attacks.goals import margin
from robustc.attacks.pgd import pgd
from robustc.attacks.threat import Threat
from robustc.console import progress
from robustc.data.batches import gather, in_order
from robustc.data.listing import Split
from robustc.evaluation.diagnostics import worst_found
from robustc.hardware import reseed
from robustc.losses import kl
from robustc.models.model import Model
from robustc.networks.onnx_graph import TorchGraph
from robustc_export.int8 import LARGEST_WEIGHT, LAYERS, quantise
from robustc_export.targets.base import Int8Rules

_CALIBRATION_BATCHES, _MOST_CALIBRATION_IMAGES, _SENSITIVITY_IMAGES = 8, 256, 32
# The share of the rounding noise to remove, and the most of the weights that may stay in float for it.
_FLOAT_STAGES = ((0.5, 0.02), (0.85, 0.08))
_TUNING_STEPS, _TUNING_BATCH, _TUNING_ATTACK_STEPS = 150, 32, 2
_LEVELS_PER_STEP, _BIAS_RATE = 0.005, 1e-4


@dataclass(frozen=True)
class Candidate:
    model: onnx.ModelProto
    source: onnx.ModelProto  # the float graph that quantises to it
    float_layers: tuple[str, ...] = ()
    fine_tuned: bool = False


def calibration_pixels(student: Model, train: Split, threat: Threat) -> np.ndarray:
    """Clean training images and their attacked copies, in turns."""
    reseed(student.device, 0)
    images = train.first(min(_CALIBRATION_BATCHES * student.batch_size, _MOST_CALIBRATION_IMAGES))
    pairs = [
        torch.stack([x, worst_found(student, threat, x, labels)], 1).flatten(0, 1)
        for x, labels, _ in in_order(images, student.batch_size, student.device)
    ]
    return np.ascontiguousarray(torch.cat(pairs).cpu().numpy())


def candidates(
    source: onnx.ModelProto, pixels: np.ndarray, student: Model, train: Split, threat: Threat, rules: Int8Rules
) -> Iterator[Candidate]:
    candidate = Candidate(quantise(source, pixels, (), rules.full_range), source)
    yield candidate
    try:
        rebuilt = TorchGraph(candidate.model, student.device)
    except NotImplementedError:
        return
    x = torch.from_numpy(pixels[: min(_SENSITIVITY_IMAGES, 2 * student.batch_size)]).to(student.device)
    layers = _rounding_noise(candidate.model, source, rebuilt, x) if rules.float_layers else {}
    for noise_share, weight_share in _FLOAT_STAGES:
        if (chosen := _noisiest(layers, noise_share, weight_share)) != candidate.float_layers:
            candidate = Candidate(quantise(source, pixels, chosen, rules.full_range), source, chosen)
            yield candidate
    yield _fine_tuned(candidate, student, train, threat, LARGEST_WEIGHT[rules.full_range])


def _float_name(quantised_name: str) -> str:
    return quantised_name.removesuffix("_quantized")


def _float_weights(source: onnx.ModelProto, rebuilt: TorchGraph) -> dict[str, Tensor]:
    """Each quantised weight of the graph as it was before rounding."""
    originals = {tensor.name: tensor for tensor in source.graph.initializer}
    return {
        name: torch.tensor(numpy_helper.to_array(originals[_float_name(weight.name)]), device=weight.levels.device)
        if _float_name(weight.name) in originals
        else rebuilt.constants[name]
        for name, weight in rebuilt.quantised.items()
    }


@torch.no_grad()
def _rounding_noise(
    model: onnx.ModelProto, source: onnx.ModelProto, rebuilt: TorchGraph, x: Tensor
) -> dict[str, tuple[float, int]]:
    """For each layer: how far rounding its inputs and weights, and nothing else, moves the margin; and its size."""
    exact = _float_weights(source, rebuilt)
    logits = rebuilt(x, exact, rounded=())
    labels = logits.argmax(1)
    layers = [node for node in model.graph.node if node.op_type in LAYERS and set(node.input) & rebuilt.grids.keys()]
    noise = {}
    with progress("Finding sensitive layers", len(layers)) as advance:
        for node in layers:
            others = {name: weight for name, weight in exact.items() if name not in node.input}
            moved = margin(rebuilt(x, others, rounded=node.input), labels) - margin(logits, labels)
            noise[node.name] = moved.square().mean().item(), sum(exact[n].numel() for n in node.input if n in exact)
            advance(1)
    return noise


def _noisiest(layers: dict[str, tuple[float, int]], noise_share: float, weight_share: float) -> tuple[str, ...]:
    noise_left = noise_share * sum(noise for noise, _ in layers.values())
    room = weight_share * sum(size for _, size in layers.values())
    chosen = []
    for name, (noise, size) in sorted(layers.items(), key=lambda item: -item[1][0]):
        if noise_left > 0 and size <= room:
            chosen.append(name)
            noise_left, room = noise_left - noise, room - size
    return tuple(chosen)


def _fine_tuned(candidate: Candidate, student: Model, train: Split, threat: Threat, largest: int) -> Candidate:
    """Train the integer weights, on the file's own scales, to give the fp32 student's answers under attack."""
    rebuilt = TorchGraph(candidate.model, student.device)
    exact = _float_weights(candidate.source, rebuilt)
    latent = {name: (exact[name] / weight.scale).requires_grad_() for name, weight in rebuilt.quantised.items()}
    is_bias = {name: levels.dim() == 1 for name, levels in latent.items()}
    rates = [_BIAS_RATE / rebuilt.quantised[n].scale.mean().item() if is_bias[n] else _LEVELS_PER_STEP for n in latent]
    groups = [{"params": [levels], "lr": rate} for levels, rate in zip(latent.values(), rates, strict=True)]
    optimizer = torch.optim.Adam(groups, eps=1e-15)  # gradients per level are tiny
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: (1 + math.cos(math.pi * step / _TUNING_STEPS)) / 2
    )

    def integers(name: str) -> Tensor:
        levels = latent[name].detach().round()
        return levels if is_bias[name] else levels.clamp(-largest, largest)

    order = np.random.default_rng(0)
    reseed(student.device, 0)
    with progress("Fine-tuning in INT8", _TUNING_STEPS) as advance:
        for _ in range(_TUNING_STEPS):
            rows = order.integers(len(train), size=min(_TUNING_BATCH, student.batch_size))
            x, labels, _ = gather(train, rows, student.device)
            weights = {n: (latent[n] - latent[n].detach() + integers(n)) * rebuilt.quantised[n].scale for n in latent}
            fixed = {name: weight.detach() for name, weight in weights.items()}
            x_adv = pgd(lambda x, y=labels, w=fixed: margin(rebuilt(x, w), y), x, threat, _TUNING_ATTACK_STEPS)  # type: ignore[misc]
            both = torch.cat([x, x_adv])
            kl(target=student.query(both), pred=rebuilt(both, weights)).mean().backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            advance(1)

    levels = {rebuilt.quantised[name].name: integers(name) for name in latent}
    values = {_float_name(weight.name): integers(name) * weight.scale for name, weight in rebuilt.quantised.items()}
    return Candidate(
        _replaced(candidate.model, levels), _replaced(candidate.source, values), candidate.float_layers, True
    )


def _replaced(model: onnx.ModelProto, tensors: dict[str, Tensor]) -> onnx.ModelProto:
    changed = onnx.ModelProto()
    changed.CopyFrom(model)
    for stored in changed.graph.initializer:
        if stored.name in tensors:
            kind = onnx.helper.tensor_dtype_to_np_dtype(stored.data_type)
            stored.CopyFrom(numpy_helper.from_array(tensors[stored.name].cpu().numpy().astype(kind), stored.name))
    return changed
