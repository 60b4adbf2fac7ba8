"""A classifier of any kind, as it was found: a function of normalised pixels, and what it states about itself."""

from dataclasses import dataclass, field
from typing import Any

from PIL import Image

from robustc.attacks.search import Logits
from robustc.evaluation.report import Origin
from robustc.manifest import ThreatRecord

_FILTERS = {"bilinear": Image.Resampling.BILINEAR, "nearest": Image.Resampling.NEAREST}


@dataclass(frozen=True)
class Preprocessing:
    """None is not known."""

    size: int | None = None
    sides: tuple[int, int] | None = None  # the only height and width that it takes
    channels: int | None = None
    mean: list[float] | None = None
    std: list[float] | None = None
    states_normalisation: bool = False  # if not, `mean` and `std` are only likely
    fit: str | None = None
    crop: float | None = None  # the share of the side that is kept
    filter: int = Image.Resampling.BICUBIC.value
    profiles: bool = False  # torchvision and its like ignore colour profiles
    white_level: float | None = None

    @property
    def oblong(self) -> bool:
        return self.sides is not None and self.sides[0] != self.sides[1]


@dataclass(frozen=True)
class Foreign:
    name: str  # as the user gave it
    arch: str
    origin: Origin
    identity: str
    parameters: int
    run: Logits  # the model itself
    plain: Logits | None  # the same function in ordinary torch operations, if there is one
    preprocessing: Preprocessing
    quick: Logits | None = None  # and rearranged for speed
    labels: list[str] | None = None
    gives_logits: bool = False  # if not, its output may be probabilities
    runtime: str | None = None
    why_no_gradients: str | None = None
    threat: ThreatRecord | None = None  # that it was trained for
    in_memory: bool = False
    notes: list[str] = field(default_factory=list)


def timm_resizing(config: dict[str, Any]) -> dict[str, Any]:
    """As timm's own validation does it."""
    fit = {"squash": "squash", "border": "pad"}.get(config.get("crop_mode") or "", "crop")
    resampling = _FILTERS.get(config.get("interpolation") or "", Image.Resampling.BICUBIC)
    return {"fit": fit, "crop": min(config.get("crop_pct") or 0.875, 1), "filter": resampling.value}


def transformers_resizing(config: dict[str, Any], side: int) -> dict[str, Any]:
    """As the image processor that `config` describes does it."""
    size, resampling = config.get("size"), config.get("resample")
    shorter = size.get("shortest_edge") if isinstance(size, dict) else size
    resized = shorter or (size.get("height") if isinstance(size, dict) else None) or side
    found = {"filter": resampling if resampling in range(6) else Image.Resampling.BILINEAR.value}
    if config.get("crop_pct"):  # ConvNeXt's, which ResNet shares
        return found | ({"fit": "crop", "crop": config["crop_pct"]} if side < 384 else {"fit": "squash"})
    if config.get("do_center_crop", "crop_size" in config):
        return found | {"fit": "crop" if shorter else "squash", "crop": min(side / resized, 1)}
    return found | {"fit": "squash"}
