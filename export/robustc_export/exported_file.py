"""An exported file as a Model. Every answer comes from the file; only gradients are borrowed."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from robustc.errors import InputError, first_line
from robustc.files import content_key, file_hash
from robustc.hardware import pick_device
from robustc.manifest import ModelCard
from robustc.models.adapt import why_no_gradients
from robustc.models.formats.run import open_student
from robustc.models.model import Model, default_batch_size, of_card
from robustc.networks.onnx_graph import TorchGraph
from robustc.networks.onnx_network import NOT_REBUILT
from robustc.speed.fixed_conv import FixedConv2d
from robustc_export.card import read_card, run_of
from robustc_export.runtime import Runtime
from robustc_export.targets import open_file, target_of

_TOLERANCE = {"fp32": 0.01, "fp16": 0.05, "int8": 0.25}  # on noise, INT8's ties alone can move the logits by a tenth


def open_exported(path: Path, device: str) -> Model:
    """Inside its run's export folder, it also has the run's images and student to go by."""
    runtime = open_file(path, device, shares_cores=True)
    card, where = read_card(runtime.description, path), pick_device(device)
    if run := run_of(path, card):
        card = run.manifest().model_copy(update={"abstention": card.abstention})  # --sure may have moved the file's
        return exported_model(runtime, path, card, where, open_student(run, where))
    return exported_model(runtime, path, card, where, None)


def exported_model(runtime: Runtime, path: Path, card: ModelCard, device: torch.device, student: Model | None) -> Model:
    """The fp32 `student` gives the gradients of transfer attacks, and any that the file's own graph cannot."""

    def logits(x: Tensor) -> Tensor:
        return torch.from_numpy(runtime.logits(np.ascontiguousarray(x.detach().cpu().numpy()))).to(x.device)

    spec, about = card.model, runtime.description
    model = Model(
        logits=logits,
        gradients=None,
        query=logits,
        source=student.gradients if student else None,
        identity=content_key([file_hash(path), runtime.name, student and student.identity]),
        device=device,
        name=str(path),
        title=path.name,
        runtime=runtime.name,
        warnings=[*filter(None, [about.failed_gate])],
        usual_batch_size=default_batch_size(spec.input_size, device),
        tolerance=_TOLERANCE[about.precision],
        **of_card(card),
    )
    noise = torch.rand(4, spec.channels, spec.image_size, spec.image_size, generator=torch.Generator().manual_seed(0))
    try:
        rebuilt = TorchGraph(target_of(path).graph(path), device, FixedConv2d)
        model = replace(model, graph=rebuilt)
        why = why_no_gradients(replace(model, gradients=rebuilt), noise.to(device))
    except (InputError, *NOT_REBUILT) as error:
        why = f"robustc cannot differentiate it: {first_line(error)}"
    if (stand_in := model.source if why else rebuilt) is None:
        return replace(model, why_no_gradients=f"{why}, and it is not in its run's export folder")

    def gradients(x: Tensor) -> Tensor:
        borrowed = stand_in(x)
        return borrowed - borrowed.detach() + logits(x)

    own = "its graph in PyTorch" + " and the fp32 student" * bool(student)
    return replace(model, gradients=gradients, gradients_from=f"the fp32 student, as {why}" if why else own)
