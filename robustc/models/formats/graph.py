"""Anyone's ONNX, LiteRT or OpenVINO file. Its runtime gives every answer, and its graph in PyTorch the gradients."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor

from robustc.attacks.search import Logits
from robustc.errors import InputError, first_line, some_of
from robustc.files import content_key
from robustc.models.model import Model
from robustc.networks.onnx_graph import TorchGraph, tolerance
from robustc.networks.onnx_network import NOT_REBUILT, Layout
from robustc.preprocessing import Normalisation, Preprocessing
from robustc.report.records import Origin, Size
from robustc.speed.fixed_conv import FixedConv2d


@dataclass(frozen=True)
class Opened:
    kind: str
    runtime: str
    shape: Sequence[int | None]  # of its input. None is any length.
    run: Callable[[np.ndarray], np.ndarray]  # on one batch of that shape
    graph: Callable[[], onnx.ModelProto]  # which takes that shape too
    cut: str | None  # the closing operator that both stop short of
    parameters: int
    hashes: list[str]  # that of its weights first
    licence: str | None = None
    rounds: bool = False  # whether it does so in ways that the graph does not show
    classes: list[str] = field(default_factory=list)
    normalisation: Normalisation = field(default_factory=Normalisation)
    states_normalisation: bool = False


def only_output(names: list[str], wanted: str | None, path: Path) -> int:
    if wanted in names or (wanted is None and len(names) == 1):
        return names.index(wanted) if wanted else 0
    raise InputError(f"Say which output of {path} holds the classes' scores. Give --output one of: {some_of(names)}.")


def check_input(shapes: list[list[int | None]], path: Path) -> None:
    if len(shapes) != 1 or len(shapes[0]) != 4 or not {shapes[0][1], shapes[0][3]} & {1, 3}:
        raise InputError(f"{path} takes {some_of(shapes)}. Give a model whose one input is images of 1 or 3 channels.")


def as_model(file: Opened, path: Path, output: str | None, device: torch.device) -> Model:
    batch, channels, height, width, _ = layout = Layout.of(file.shape)

    def in_batches(run: Logits, size: int | None) -> Logits:
        return lambda x: layout._replace(batch=size).apply(lambda part: [run(part)], x)[0]

    def ask(x: Tensor) -> Tensor:
        return torch.tensor(file.run(np.ascontiguousarray(x.detach().cpu())), dtype=torch.float32, device=x.device)

    model = Model(
        logits=(logits := in_batches(ask, batch)),
        gradients=None,
        query=logits,
        identity=content_key([file.hashes, file.runtime, output]),
        device=device,
        classes=file.classes,
        preprocessing=Preprocessing(
            size=height if height and width else 0,
            width=width if height else None,
            channels=channels or 3,
            fit="squash" if height != width else None,
            profiles=False,
            normalisation=file.normalisation,
            states_normalisation=file.states_normalisation,
        ),
        name=str(path),
        title=path.name,
        size=Size(arch=file.kind, width=1, parameters=file.parameters, macs=0),
        runtime=file.runtime,
        origin=Origin(role="model", name=path.name, licence=file.licence, sha256=file.hashes[0]),
        assumed=[f"The file ends in {file.cut}, so the attacks follow the logits before it."] * bool(file.cut),
        gives_logits=file.cut is not None,
        fixed_size=bool(height and width),
    )
    try:
        graph = file.graph()
        plain, quick = (TorchGraph(graph, device, fixed) for fixed in (None, FixedConv2d))
    except AttributeError:
        return replace(model, why_no_gradients="robustc cannot differentiate a layer whose weights are not stored")
    except NOT_REBUILT as error:
        return replace(model, why_no_gradients=f"robustc cannot differentiate {first_line(error)}")
    if batch and height and width and _takes_any_batch(quick, file.shape, device):
        batch = None
    return replace(
        model,
        plain=in_batches(plain, batch),
        gradients=in_batches(quick, batch),
        gradients_from="its graph in PyTorch",
        tolerance=max(tolerance(graph), 0.25 * file.rounds),
    )


def unlike_batches(shape: Sequence[int | None]) -> Tensor:
    """Three of them. The images differ in range, which shows any step that mixes them."""
    x = torch.rand(3, *(each or 1 for each in shape), generator=torch.Generator().manual_seed(0))
    return x * torch.logspace(-1, 2, 3 * x.shape[1]).view(3, -1, 1, 1, 1)


@torch.no_grad()
def _takes_any_batch(graph: TorchGraph, shape: Sequence[int | None], device: torch.device) -> bool:
    """Most graphs do, though their files say otherwise, and attacks are then far quicker."""
    x = unlike_batches(shape).to(device)
    try:
        together, apart = graph(x.flatten(0, 1)).flatten(), torch.cat([graph(part).flatten() for part in x])
        return torch.allclose(together, apart, atol=0.01 * float(apart.max() - apart.min()))
    except NOT_REBUILT:
        return False
