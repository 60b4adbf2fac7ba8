"""How timm's and transformers' own code resizes an image for a model."""

from collections.abc import Mapping
from typing import Any

from PIL import Image

from robustc.preprocessing import Preprocessing

_FILTERS = {"bilinear": Image.Resampling.BILINEAR, "nearest": Image.Resampling.NEAREST}


def as_timm_does(preprocessing: Preprocessing, config: Mapping[str, Any]) -> Preprocessing:
    fit = {"squash": "squash", "border": "pad"}.get(config.get("crop_mode") or "", "crop")
    resampling = _FILTERS.get(config.get("interpolation") or "", Image.Resampling.BICUBIC)
    return preprocessing._replace(fit=fit, crop=min(config.get("crop_pct") or 0.875, 1), filter=resampling.value)


def as_transformers_does(preprocessing: Preprocessing, config: Mapping[str, Any]) -> Preprocessing:
    """`config` describes its image processor."""
    side, size, resampling = preprocessing.size, config.get("size"), config.get("resample")
    shorter = size.get("shortest_edge") if isinstance(size, dict) else size
    resized = shorter or (size.get("height") if isinstance(size, dict) else None) or side
    fit, crop = "squash", None
    if config.get("crop_pct"):  # ConvNeXt's, which ResNet shares
        fit, crop = ("crop", config["crop_pct"]) if side < 384 else (fit, crop)
    elif config.get("do_center_crop", "crop_size" in config):
        fit, crop = "crop" if shorter else "squash", min(side / resized, 1)
    resampling = int(resampling or 0) if resampling in range(6) else Image.Resampling.BILINEAR.value
    return preprocessing._replace(fit=fit, crop=crop, filter=resampling)
