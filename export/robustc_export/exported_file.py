"""An exported file as something to attack. Every answer comes from the file; only gradients are borrowed."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from robustc.attacks.search import Logits, Victim
from robustc.errors import InputError, first_line
from robustc.evaluation.eval_model import EvalModel, default_batch_size
from robustc.files import content_key, file_hash
from robustc.manifest import ModelSpec
from robustc.models.onnx_graph import TorchGraph
from robustc.speed.fixed_conv import FixedConv2d
from robustc_export.runtime import Runtime
from robustc_export.targets import target_of

_REBUILT_TOLERANCE = 0.25  # of the logits' spread; on noise, INT8's ties alone can move them by a tenth


class ExportedFile:
    def __init__(self, runtime: Runtime, path: Path, spec: ModelSpec, device: torch.device) -> None:
        self.runtime, self.path, self.spec, self.device = runtime, path, spec, device
        self.saw_non_finite = False
        self.rebuilt: TorchGraph | None = None
        self.why_not_rebuilt = ""
        try:
            self.rebuilt = self._checked(TorchGraph(target_of(path).graph(path), device, FixedConv2d))
        except (InputError, RuntimeError, TypeError, ValueError, KeyError, IndexError) as error:
            self.why_not_rebuilt = f"robustc cannot differentiate it: {first_line(error)}"

    def answer(self, x: Tensor) -> Tensor:
        logits = self.runtime.logits(np.ascontiguousarray(x.detach().cpu().numpy()))
        self.saw_non_finite |= not np.isfinite(logits).all()
        return torch.from_numpy(logits).to(x.device)

    def eval_model(self, student: Logits | None, student_hash: str = "", batch_size: int | None = None) -> EvalModel:
        """`student`, the fp32 network, gives the gradients of transfer attacks, and any that the graph cannot."""
        stand_in = self.rebuilt or student

        def guide(x: Tensor) -> Tensor:
            assert stand_in is not None
            borrowed = stand_in(x)
            return borrowed - borrowed.detach() + self.answer(x)

        return EvalModel(
            Victim(judge=self.answer, guide=guide if stand_in else None, query=self.answer, source=student),
            identity=content_key([file_hash(self.path), self.runtime.name, student_hash]),
            class_count=self.spec.class_count,
            device=self.device,
            batch_size=batch_size or default_batch_size(self.spec.input_size, self.device),
        )

    @torch.no_grad()
    def _checked(self, rebuilt: TorchGraph) -> TorchGraph:
        shape = 4, self.spec.channels, self.spec.image_size, self.spec.image_size
        x = torch.rand(shape, generator=torch.Generator().manual_seed(0)).to(self.device)
        own = self.answer(x)
        if (rebuilt(x) - own).abs().max() > _REBUILT_TOLERANCE * (own.max() - own.min()):
            raise ValueError("its graph in PyTorch gives other logits")
        return rebuilt
