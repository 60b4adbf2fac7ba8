"""Networks in eager torch, behind the same interface as the exported files."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from robustc.hardware import cudnn_settings, pick_device
from robustc.manifest import ModelCard
from robustc.models.model import default_batch_size, quick_logits
from robustc.networks.store import load_student
from robustc.runs import Run
from robustc_export.card import metadata
from robustc_export.description import Description


class EagerRuntime:
    """`network` gives the classes that the `card` states."""

    def __init__(self, network: Callable[[torch.Tensor], torch.Tensor], card: ModelCard, device: torch.device) -> None:
        self._network, self._device = network, device
        self.description = Description.read(metadata(card, "fp32"), Path(card.name))
        self.name = f"torch {torch.__version__.partition('+')[0]} eager, {device.type.upper()}"

    @torch.inference_mode()
    def logits(self, pixels: np.ndarray) -> np.ndarray:
        x = torch.from_numpy(pixels)
        if self._device.type == "cpu":
            return self._network(x).numpy()
        with cudnn_settings(autotune=False, tf32=False):
            return self._network(x.to(self._device)).cpu().numpy()


class TorchRuntime(EagerRuntime):
    """A run's student."""

    def __init__(self, run: Run, device: str) -> None:
        where, card = pick_device(device), run.manifest()
        network, size = quick_logits(load_student(run).to(where)), default_batch_size(card.model.input_size, where)
        super().__init__(lambda x: torch.cat([network(part) for part in x.split(size)]), card, where)
