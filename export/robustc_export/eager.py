"""A run's student in eager torch, behind the same interface as the exported files."""

import numpy as np
import torch

from robustc.hardware import cudnn_settings, pick_device
from robustc.networks.store import load_student
from robustc.preprocessing import Preprocessing
from robustc.runs import Run
from robustc_export.description import Description, preprocessing_metadata


class TorchRuntime:
    def __init__(self, run: Run, device: str) -> None:
        self._device = pick_device(device)
        self._model = load_student(run).to(self._device)
        card, spec = run.manifest(), self._model.spec
        preprocessing = preprocessing_metadata(Preprocessing.of(card))
        self.description = Description(card.classes, spec.image_size, spec.channels, "fp32", preprocessing)
        self.name = f"torch {torch.__version__.partition('+')[0]} eager, {self._device.type.upper()}"

    @torch.inference_mode()
    def logits(self, pixels: np.ndarray) -> np.ndarray:
        x = torch.from_numpy(pixels)
        if self._device.type == "cpu":
            return self._model(x).numpy()
        with cudnn_settings(autotune=False, tf32=False):
            return self._model(x.to(self._device)).cpu().numpy()
